"""The reasons why jobs of clusters with late materialisation are not made yet."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator

from archiver.questions.formatting import Phrase, command, counted, joined, named
from archiver.questions.why.reasons import Reason, example_of
from archiver.records.snapshots.model import LimitedBy, Queue

NOT_MADE_YET = "not_made_yet"
_MAX_REASONS = 10


def unmaterialized_reasons(rows: Iterable[Queue]) -> Iterator[Reason]:
    """Yield a reason for each limit, from rows of the level `unmaterialized`. The smallest reasons are added up."""
    alike: defaultdict[tuple[str | None, int | None], list[Queue]] = defaultdict(list)
    for row in rows:
        alike[row.LimitedBy, row.LimitValue].append(row)
    ranked = sorted(alike.items(), key=lambda pair: -unmaterialized(pair[1]))
    if len(ranked) > _MAX_REASONS:
        ranked[_MAX_REASONS - 1 :] = [((None, None), [row for _, rest in ranked[_MAX_REASONS - 1 :] for row in rest])]
    for (limited_by, limit), same_limit in ranked:
        yield _reason(limited_by, limit, same_limit)


def unmaterialized(rows: Iterable[Queue]) -> int:
    return sum(row.Unmaterialized or 0 for row in rows)


def _reason(limited_by: str | None, limit: int | None, rows: list[Queue]) -> Reason:
    jobs, largest = unmaterialized(rows), max(rows, key=lambda row: row.Unmaterialized or 0)
    clusters, unknown = sum(row.Clusters or 0 for row in rows), sum(row.ClustersOfUnknownSize or 0 for row in rows)
    cluster = (largest.JobId or "").partition(".")[0]
    which = f"cluster {cluster}" if clusters == 1 else counted(clusters, "cluster")
    amount = "an unknown number of jobs" if unknown == clusters else "at least " * bool(unknown) + counted(jobs, "job")
    schedds = {row.ScheddName for row in rows}
    subject = Phrase("Schedd ", named("schedd", largest.ScheddName), " has") if len(schedds) == 1 else "Schedds have"
    schedd = shlex.quote(largest.ScheddName or "") if len(schedds) == 1 else "SCHEDD"
    said = " ".join((largest.HoldReason or "").split()).rstrip(".")
    sentences = [
        Phrase(subject, f" yet to make {amount} of {which}."),
        _explanation(limited_by, limit, f"-name {schedd} {cluster if clusters == 1 else 'CLUSTER'}"),
        said and f'{"It says" if clusters == 1 else "For example"}: "{said}".',
    ]
    figures = {"limited_by": limited_by, "limit": limit, "clusters": clusters, "clusters_of_unknown_size": unknown}
    text, example = joined(sentences, " "), example_of([largest])
    return Reason(NOT_MADE_YET, jobs or None, text, figures | {"example": largest.HoldReason}, example)


def _explanation(limited_by: str | None, limit: int | None, cluster: str) -> str:
    def raise_with(attribute: str) -> Phrase:
        return Phrase(" To double it, run ", command(f"condor_qedit {cluster} {attribute} {2 * (limit or 1)}"), ".")

    match limited_by:
        case LimitedBy.MAX_IDLE:
            text = f"The limit is max_idle = {limit}: a job is made only while fewer than that are idle or held."
            return text + raise_with("JobMaterializeMaxIdle")
        case LimitedBy.MAX_MATERIALIZE:
            text = f"The limit is max_materialize = {limit}: a job is made only while fewer than that are in the queue."
            return text + raise_with("JobMaterializeLimit")
        case LimitedBy.JOBS_PER_CLUSTER | LimitedBy.JOBS_PER_SUBMISSION:
            return f"The schedd's {limited_by} = {limit} allows a cluster no more jobs in the queue at once."
        case LimitedBy.HOLD:
            return Phrase(
                "A held cluster makes no jobs. Fix the cause, then run ", command(f"condor_release {cluster}"), "."
            )
        case LimitedBy.ERROR:
            return "The schedd cannot read the submit description or its items. Remove the cluster and submit it again."
        case LimitedBy.SCHEDD:
            return (
                "No limit on a cluster is reached. The schedd may make more only when one of the cluster's jobs ends. "
                "If it does not, the user may be near its MAX_JOBS_PER_OWNER."
            )
    return "This adds up small groups with various limits."
