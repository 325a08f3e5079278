"""`job`: one job's story, its ad, or many jobs by cause and by site."""

import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from archiver.cli.asking import Data, Schedd, Site, Task, User, no_match, select
from archiver.cli.job_text import print_choices, print_story, print_summary
from archiver.cli.options import SERVER, Json, Since, Until, with_config
from archiver.cli.output import print_json, print_line
from archiver.errors import UsageError
from archiver.text import printable

if TYPE_CHECKING:
    from archiver.analysis.finding import JobId
    from archiver.config import Config
    from archiver.store.connection import Connection


@with_config(*SERVER, quick=True)
def job(
    config: "Config",
    job_id: Annotated[str | None, Argument(metavar="ID", help="1234.5, a cluster, or a GlobalJobId.")] = None,
    user: User = None,
    task: Task = None,
    site: Site = None,
    schedd: Schedd = None,
    since: Since = None,
    until: Until = None,
    failed: Annotated[bool, Option("--failed", help="Only the jobs that failed.")] = False,
    limit: Annotated[int, Option(metavar="N", min=0, max=10**9, help="List the latest N jobs; 0 lists all.")] = 10,
    long: Annotated[bool, Option("--long", help="Print every matching ad, for `condor_history -file`.")] = False,
    json: Json = False,
) -> None:
    """Tell a job's story, or group many jobs by cause and site."""
    from archiver.analysis.finding import parse_id
    from archiver.analysis.selection import Selection, all_of, term
    from archiver.store.connection import Connection

    selection = select(since, until, user=user, task=task, site=site, schedd=schedd)
    if job_id is None and not failed and selection == Selection():
        raise UsageError("no job is named", "Give an id such as 1234.5, or --user, --task, --since or --failed.")
    if long and json:
        raise UsageError("--long and --json do not go together", "Give one of them.")
    wanted = None if job_id is None else parse_id(job_id)
    connection, scope = Connection(config), selection.query(config)
    if wanted:
        wanted = replace(wanted, query=all_of(scope, wanted.query))
        scope = wanted.query
    shown = all_of(scope, term("JobFailed", 1)) if failed else scope
    if long:
        _print_ads(connection, wanted, shown)
        return
    answer = _answer(connection, wanted, scope, shown, limit or None)
    if json:
        print_json(answer)
    elif answer["choices"]:
        print_choices(answer["choices"])
    elif answer["job"]:
        print_story(answer["job"])
    elif answer["summary"]:
        print_summary(answer["summary"], only_failed=failed)
    else:
        print_line(no_match(config, "failed job" if failed else "job"))


def _answer(connection: "Connection", wanted: "JobId | None", scope: Data, shown: Data, limit: int | None) -> Data:
    from archiver.analysis.failures import summarise
    from archiver.analysis.finding import candidates, latest_jobs, newest
    from archiver.analysis.story import tell

    answer: Data = {"job": None, "summary": None, "choices": []}
    if wanted:
        kind, found = "jobs", candidates(connection, "jobs", scope, is_cluster=wanted.is_cluster)
        if not found:  # it may be in the queue still, with attempts behind it
            kind, found = "attempts", candidates(connection, "attempts", scope, is_cluster=False)
        if len(found) > 1:
            return answer | {"choices": found}
        if found and found[0]["jobs"] == 1 and (document := newest(connection, kind, shown)):
            return answer | {"job": tell(connection, document, finished=kind == "jobs")}
    if latest := list(latest_jobs(connection, shown, limit)):
        answer["summary"] = summarise(connection, scope) | {"latest": latest}
    return answer


def _print_ads(connection: "Connection", wanted: "JobId | None", query: Data) -> None:
    from archiver.analysis.classad import history_lines
    from archiver.analysis.finding import candidates
    from archiver.analysis.selection import documents, order

    if wanted and len(found := candidates(connection, "jobs", query, is_cluster=wanted.is_cluster)) > 1:
        choices = ", ".join(str(choice["id"]) for choice in found)
        raise UsageError(f"several match: {choices}", "Give one of these ids, or --schedd.")
    jobs = documents(connection, "jobs", query, 500, sort=[order("@timestamp")])
    is_terminal, line = sys.stdout.isatty(), None
    for line in history_lines(jobs, connection.config.records.promote):
        sys.stdout.buffer.write((printable(line) if is_terminal else line).encode() + b"\n")
    if line is None:
        typer.echo(no_match(connection.config, "job"), err=True)
