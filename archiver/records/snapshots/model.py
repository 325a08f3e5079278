"""The fields and names that the kinds of snapshot share."""

from collections.abc import Collection
from functools import cache
from typing import Annotated, Any, NamedTuple

from archiver.records.fields import (
    ISO_DATE,
    KEYWORD_LIST,
    Count,
    Fields,
    FieldType,
    Keyword,
    Keywords,
    Measure,
    Record,
    described,
)

PASS = "pass"
SUPERSEDED = "superseded"  # the level of an emptied row, which a newer sample of the same pass no longer has
ANY_SITE = "(any)"  # the site of idle jobs that name none, and so may run anywhere
OTHER = "(other)"  # stands for the names of small groups that were added together, to bound the number of rows
WEIGHT_SUFFIX = "Seconds"

OneOrMore = Annotated[str | list[str] | None, KEYWORD_LIST]
# `@timestamp.keyword` lets a search select many passes with one clause.
PassTime = Annotated[str | None, FieldType("date", ISO_DATE.mapping | {"fields": {"keyword": {"type": "keyword"}}})]


def weight(gauge: str) -> Any:
    """Declare the field that holds a gauge weighted by time."""
    return described(f"`{gauge}` times `Interval`.")


class Snapshot(Record):
    """One row of one pass."""

    timestamp: PassTime = described("The time of the pass; `@timestamp.keyword` has it as text.", alias="@timestamp")
    Level: Keyword = described("What the row stands for. Levels count the same things again, so select one.")
    Interval: Measure = described("Seconds that the pass stands for: the time between passes.")
    Passes: Count = described("1, on the `pass` row alone: what a sum over several passes is divided by.")
    SourcesAnswered: Count = described("On the `pass` row: schedds, pools or factories that answered.")
    SourcesMissing: Count = described("On the `pass` row: those that did not, and that this pass's totals lack.")
    Missing: Keywords = described("On the `pass` row: their names.")
    Pool: Keyword = described("The pool's collector, as configured. For a schedd in several pools, the first.")


class OwnerAndTask(Fields):
    """The owner and task of some jobs, named as on finished jobs."""

    ScheddName: Keyword = described("The schedd.")
    Type: Keyword = described("`production`, `analysis` or `other`, or `CMS_Type` in lower case.")
    UserName: Keyword = described("The person: `CRAB_UserHN`, else `Owner`.")
    AcctGroupUser: Keyword = described("The accounting user, if the job names one.")
    Task: Keyword = described(
        "The CRAB task, WMAgent request or workflow run; else the batch name or the executable's."
    )
    SubTask: Keyword = described("The step within the task.")
    WorkflowRun: Keyword = described("The workflow run, as on jobs.")
    Project: Keyword = described("The project, as on jobs.")
    Group: Keyword = described("The accounting group, as on jobs.")


class AtSite(Fields):
    """The site of some slots, pilots or events."""

    Site: Keyword = described("The site, named as on jobs.")
    Tier: Keyword = described("First part of a CMS site's name.")
    Country: Keyword = described("Its second part.")


class SnapshotPass(NamedTuple):
    """What the `pass` rows say of one complete pass."""

    time: int
    interval: float
    answered: bool  # by any source
    missing: frozenset[str]

    def covers(self, schedds: Collection[str]) -> bool:
        """Whether the pass has a reading of any of these schedds; with none given, of anything."""
        return self.answered and not (schedds and self.missing.issuperset(schedds))

    def missing_sources(self, schedds: Collection[str] = ()) -> list[str]:
        return sorted(self.missing.intersection(schedds) if schedds else self.missing)


@cache
def weighted_fields(model: type[Snapshot]) -> dict[str, str]:
    """Map each gauge to the field that holds it times `Interval`, where it has one."""
    return {name: name + WEIGHT_SUFFIX for name in model.model_fields if name + WEIGHT_SUFFIX in model.model_fields}
