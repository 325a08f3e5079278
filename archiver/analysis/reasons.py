"""The reasons for waiting that lie outside the slots: holds, schedds, DAGMan, factories and the negotiator."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from archiver.analysis.meanings import reason_meaning
from archiver.analysis.pool_state import PoolState
from archiver.analysis.wording import counted, duration, joined, percent
from archiver.store.searches import Json

_SATURATED = 0.95  # duty cycle
_AT_LIMIT = 0.99  # jobs come and go, so a schedd at its limit is seen just under it
_SLOW_CYCLE_SECONDS = 300


def reason(name: str, jobs: int | None, text: str, **figures: Any) -> Json:
    """`jobs` is how many it concerns, where that is known."""
    return {"reason": name, "jobs": jobs, "text": text, "figures": figures}


def total(rows: Iterable[Json], gauge: str) -> Any:
    return sum(row.get(gauge, 0) for row in rows)


def holds(state: PoolState) -> Iterator[Json]:
    alike: defaultdict[tuple[int | None, str | None], list[Json]] = defaultdict(list)
    for row in state.rows["hold"]:
        alike[row.get("HoldReasonCode"), row.get("ReasonClass")].append(row)
    for (code, kind), rows in alike.items():
        jobs, dagmans = total(rows, "Held"), total(rows, "DagmansHeld")
        example, meaning = max(rows, key=lambda row: row.get("Held", 0)).get("HoldReason"), reason_meaning(code)
        who = joined([jobs and counted(jobs, "job"), dagmans and counted(dagmans, "DAGMan job")], " and ")
        sentences = [
            joined([f"{who} held" + (f" with code {code}" if code else ""), meaning], ": ") + ".",
            example and f'For example: "{example}".',
            "Fix the cause, then run condor_release.",
        ]
        figures = {"code": code, "class": kind, "meaning": meaning, "example": example, "dagmans": dagmans}
        yield reason("held", jobs + dagmans, joined(sentences, " "), **figures)


def is_at_limit(schedd: Json) -> bool:
    return "MaxJobsRunning" in schedd and schedd.get("TotalRunningJobs", 0) >= _AT_LIMIT * schedd["MaxJobsRunning"]


def schedds(state: PoolState) -> Iterator[Json]:
    idle: Counter[str | None] = Counter()
    dagmans: Counter[str | None] = Counter()
    for row in state.rows["request"]:
        idle[row.get("ScheddName")] += row.get("Idle", 0)
    for row in state.rows["dagman"]:
        dagmans[row.get("ScheddName")] += row.get("DagmansIdle", 0)
    for schedd in state.rows["schedd"]:
        name = schedd.get("ScheddName")
        if idle[name] and is_at_limit(schedd):
            running, limit = schedd.get("TotalRunningJobs", 0), schedd["MaxJobsRunning"]
            text = f"Schedd {name} runs {counted(running, 'job')}, and its MAX_JOBS_RUNNING is {limit:,}."
            yield reason("schedd_limit", idle[name], text, schedd=name, running=running, limit=limit)
        if idle[name] and (busy := schedd.get("RecentDaemonCoreDutyCycle", 0)) >= _SATURATED:
            text = f"Schedd {name} is busy {percent(busy)} of the time, so it is slow to start jobs."
            yield reason("schedd_busy", idle[name], text, schedd=name, duty_cycle=busy)
        running, limit = schedd.get("TotalSchedulerJobsRunning", 0), schedd.get("MaxDagmansRunning")
        if dagmans[name] and limit is not None and running >= limit:
            waiting = dagmans.pop(name)
            text = f"Schedd {name} runs {counted(running, 'DAGMan job')}, and its limit is {limit:,}."
            yield reason("dagman_limit", waiting, text, schedd=name, running=running, limit=limit)
    if waiting := dagmans.total():
        text = (
            f"The snapshots do not tell what keeps {counted(waiting, 'DAGMan job')} idle: no limit is seen to be met."
        )
        yield reason("unexplained", waiting, text)


def dags(state: PoolState) -> Iterator[Json]:
    rows = [row for row in state.rows["dagman"] if row.get("DagmansRunning")]
    ready, unready, queued = (total(rows, f"DAG_Nodes{part}") for part in ("Ready", "Unready", "Queued"))
    if ready or unready:
        parts = [
            ready and f"{counted(ready, 'node')} ready, which DAGMan holds back under limits such as -maxidle",
            unready and f"{counted(unready, 'node')} waiting for other nodes",
        ]
        text = f"Not yet submitted: {joined(parts, '; ')}."
        yield reason("dag_nodes", ready + unready, text, ready=ready, unready=unready, queued=queued)


def factories(state: PoolState, sites: Collection[str | None]) -> Iterator[Json]:
    """`sites` are those where more pilots would help."""
    for entry in state.rows["entry"]:
        if entry.get("Site") not in sites:
            continue
        held, idle, running = (entry.get(f"{part}Pilots", 0) for part in ("Held", "Idle", "Running"))
        status, limit = entry.get("EntryStatus"), entry.get("MaxHeldPilots")
        where = f"Entry {entry.get('EntryName', '?')} of factory {entry.get('FactoryName', '?')}"
        where += f", for {entry['Site']}," if "Site" in entry else ""
        if status == "downtime":
            name, text = "factory_downtime", f"{where} is in downtime, and sends no pilots."
        elif status == "held at limit" or held > running / 10:  # a few held pilots among many are the normal state
            name, text = "factory_held", f"{where} has {counted(held, 'pilot')} held and {running:,} running."
            text += " That is its limit of held pilots, so it sends no more." if status == "held at limit" else ""
        elif idle and not running:
            name, text = "factory_idle", f"{where} has {counted(idle, 'pilot')} queued, and the site has started none."
        else:
            continue
        names = {"site": entry.get("Site"), "factory": entry.get("FactoryName"), "entry": entry.get("EntryName")}
        yield reason(name, None, text, **names, status=status, held=held, idle=idle, running=running, held_limit=limit)


def negotiators(state: PoolState) -> Iterator[Json]:
    pools = {row.get("Pool") for row in state.rows["request"]}
    for row in state.rows["negotiator"]:
        if row.get("Pool") in pools and (seconds := row.get("LastNegotiationCycleDuration0", 0)) > _SLOW_CYCLE_SECONDS:
            name = row.get("NegotiatorName")
            text = f"Negotiator {name} took {duration(seconds)} over its last cycle, so matches come slowly."
            yield reason("slow_negotiator", None, text, negotiator=name, cycle_seconds=seconds)
