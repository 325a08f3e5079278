"""The answers of `job`, for a terminal."""

from collections.abc import Callable, Iterator

from archiver.analysis.wording import counted, duration, joined, megabytes, percent
from archiver.cli.asking import Data, print_heading
from archiver.cli.output import print_line, print_table

_Wording = Callable[[float | None], str | None]


def _number(value: float | None) -> str | None:
    return None if value is None else f"{round(value, 2):g}"


_RESOURCES: dict[str, tuple[str, _Wording]] = {
    "memory_mb": ("Memory", megabytes),
    "disk_mb": ("Disk", megabytes),
    "cpus": ("Cores", _number),
    "gpus": ("GPUs", _number),
    "run_seconds": ("Run time", duration),
}
_COMPARED: dict[str, tuple[str, _Wording]] = {
    "run_seconds": ("Run time", duration),
    "wait_seconds": ("Time to last start", duration),
    "memory_mb": ("Memory", megabytes),
    "cpu_efficiency_percent": ("CPU efficiency", lambda value: None if value is None else percent(value / 100)),
}


def print_choices(choices: list[Data]) -> None:
    print_line("Several match. Give one of these ids, or --schedd.")
    columns = ("id", "schedd", "jobs", "user", "task", "ended")
    print_table([name.title() for name in columns], ([choice[name] for name in columns] for choice in choices))


def print_story(story: Data) -> None:
    end = story["end"]
    verdict = (end["cause"] or end["outcome"] or "unknown").lower() if end else "no end in the archive yet"
    print_line(f"Job {story['job']} on {story['schedd']}: {verdict}", "bold")
    for label, text in (*_identity(story), *_life(story)):
        if text:
            print_line(f"  {label:<12}{text}")
    if story["attempts"]:
        print_heading("Attempts")
        print_table(["#", "Started", "Ran", "Site", "Host", "End", "Why"], map(_attempt_row, story["attempts"]))
    if (story["starts"] or 0) > max(len(story["attempts"]), 1):
        print_line()
        print_line(
            f"It started {story['starts']} times, and the archive holds {counted(len(story['attempts']), 'attempt')}. "
            "The setting history.epochs archives each one."
        )
    _print_resources(story["resources"])
    if story["shadow_errors"]:
        print_heading("Shadow errors")
        print_table(["Time", "Class", "Message"], (list(error.values()) for error in story["shadow_errors"]))
    if story["comparison"]:
        _print_comparison(story["comparison"])


def _identity(story: Data) -> Iterator[tuple[str, str | None]]:
    workflow, files = story["workflow"] or {}, story["files"]
    yield from (("Id", story["id"]), ("User", story["user"]), ("Task", story["task"]))
    parts = (f"{part} {workflow[part]}" for part in ("run", "step", "node", "retry") if part in workflow)
    yield "Workflow", joined([workflow.get("system"), *parts])
    yield from (("Manager", workflow.get("manager")), ("Debug log", workflow.get("debug_log")))
    yield "Command", joined([story["command"], story["arguments"]], " ")
    yield "Directory", files["directory"]
    logs = (name for name in ("output", "error", "log") if files[name] not in (None, "/dev/null"))
    yield "Files", joined(f"{name} {files[name]}" for name in logs)


def _life(story: Data) -> Iterator[tuple[str, str | None]]:
    run, hold, eviction, end = story["last_run"], story["hold"], story["eviction"], story["end"]
    yield "Submitted", story["submitted"]
    yield "Waited", duration(story["wait_seconds"])
    if run:
        took = duration(run["run_seconds"])
        parts = {"for": took, "from": run["started"], "on": run["host"], "at": run["site"]}
        yield "Last ran", joined((f"{word} {value}" for word, value in parts.items() if value), " ")
    elif end and end["outcome"] == "Removed":
        yield "Last ran", "never"
    if eviction:
        yield "Evicted", _explained(eviction)
        yield "", eviction["text"]
    if hold:
        yield "Held", joined([(hold["times"] or 0) > 1 and f"{hold['times']} times", _explained(hold)], "; last with ")
        yield "", hold["text"]
        yield "Released", hold["released"]
    if end:
        yield "Ended", joined([end["time"], joined([end["cause"], end["meaning"]], ": ")])
        yield "", end["reason"]


def _explained(reason: Data) -> str:
    code = joined([reason["code"] and f"code {reason['code']}", reason["subcode"] and f"subcode {reason['subcode']}"])
    return joined([code, reason["meaning"]], ": ") or "with no code"


def _attempt_row(attempt: Data) -> list[object]:
    reason = attempt["reason"] or {}
    run = [attempt["started"], duration(attempt["run_seconds"]), attempt["site"], attempt["host"]]
    ending = attempt["cause"] or (attempt["outcome"] or "unknown").lower()
    return [attempt["attempt"], *run, ending, reason.get("text") or reason.get("meaning")]


def _print_resources(resources: Data) -> None:
    rows = []
    for name, (label, word) in _RESOURCES.items():
        asked, used = resources[name]["requested"], resources[name]["used"]
        if asked or used:
            rows.append([label, word(asked), word(used), percent(used / asked) if asked and used is not None else None])
    if rows:
        print_line()
        print_table(["", "Requested", "Used", "Share"], rows)


def _print_comparison(others: Data) -> None:
    print_heading(f"Beside the {counted(others['jobs'], 'other job')} of its task and step")
    facts = [
        f"{others['failed']:,} failed",
        others["same_cause"] is not None and f"{others['same_cause']:,} with this cause",
        others["on_host"] and f"{others['failed_on_host']:,} of the {others['on_host']:,} on its host",
    ]
    print_line(joined(facts, "; ") + ".")
    rows = [[label, *map(word, others[name].values())] for name, (label, word) in _COMPARED.items()]
    print_table(["", "This job", "Median", "95th percentile"], (row for row in rows if any(row[1:])))


def print_summary(summary: Data, *, only_failed: bool) -> None:
    jobs, failed = summary["jobs"], summary["failed"]
    print_line(f"{counted(jobs, 'job')}, of which {failed:,} failed ({percent(failed / max(jobs, 1))}).", "bold")
    for suspect in summary["suspects"]:
        peers = "at other sites" if suspect["kind"] == "site" else "on the site's other hosts"
        print_line(
            f"{suspect['kind'].title()} {suspect['host'] or suspect['site']} fails far more than the others: "
            f"{suspect['failed']:,} of {suspect['jobs']:,} jobs ({percent(suspect['failure_rate'])}), "
            f"against {percent(suspect['rate_elsewhere'])} for the same tasks {peers}.",
            "yellow",
        )
    if summary["causes"]:
        print_heading("By cause")
        rows = ([cause[name] for name in ("cause", "jobs", "core_hours", "meaning")] for cause in summary["causes"])
        print_table(["Cause", "Jobs", "Core hours", "Meaning"], rows)
    print_heading("By site")
    sites = (
        [site["site"] or "(none)", site["jobs"], site["failed"], percent(site["failure_rate"]), site["main_cause"]]
        for site in summary["sites"]
        if site["failed"] or not only_failed
    )
    print_table(["Site", "Jobs", "Failed", "Rate", "Main cause"], sites)
    latest, total = summary["latest"], failed if only_failed else jobs
    more = f": {len(latest):,} of {total:,}, and --limit 0 lists all" if len(latest) < total else ""
    print_heading(f"Latest {'failures' if only_failed else 'jobs'}{more}")
    listed = (
        [job["id"], job["ended"], duration(job["run_seconds"]), job["host"], job["cause"] or job["outcome"]]
        for job in latest
    )
    print_table(["Id", "Ended", "Ran", "Host", "End"], listed)
