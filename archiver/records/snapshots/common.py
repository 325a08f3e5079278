"""What the kinds of snapshot share."""

from functools import cache
from typing import Annotated, Any

from archiver.records.fields import (
    ISO_DATE,
    KEYWORD_LIST,
    Count,
    Fields,
    Keyword,
    Keywords,
    Mapped,
    Measure,
    Record,
    about,
)

PASS = "pass"
ANY_SITE = "(any)"  # the site of idle jobs that name none, and so may run anywhere
FOLDED = "(other)"  # stands for the names of small groups that were added together, to bound the number of rows
WEIGHT_SUFFIX = "Seconds"

OneOrMore = Annotated[str | list[str] | None, KEYWORD_LIST]
# Lens finds the latest pass as the top value of `@timestamp.keyword`; it cannot do that with a date.
PassTime = Annotated[str | None, Mapped("date", ISO_DATE.mapping | {"fields": {"keyword": {"type": "keyword"}}})]


def weight(gauge: str) -> Any:
    return about(f"`{gauge}` times `Interval`.")


class Snapshot(Record):
    """One row of one pass."""

    timestamp: PassTime = about("The time of the pass; `@timestamp.keyword` has it as text.", alias="@timestamp")
    Level: Keyword = about("What the row stands for. Levels count the same things again, so select one.")
    Interval: Measure = about("Seconds between passes.")
    Passes: Count = about("1, on the `pass` row alone: what a sum over several passes is divided by.")
    SourcesAnswered: Count = about("On the `pass` row: schedds, pools or factories that answered.")
    SourcesMissing: Count = about("On the `pass` row: those that did not, and that this pass's totals lack.")
    Missing: Keywords = about("On the `pass` row: their names.")
    Pool: Keyword = about("The pool's collector, as configured. For a schedd in several pools, the first.")


class Work(Fields):
    """Whose work it is, named as on jobs."""

    ScheddName: Keyword = about("The schedd.")
    Type: Keyword = about("`production`, `analysis` or `other`, or `CMS_Type` in lower case.")
    UserName: Keyword = about("The person: `CRAB_UserHN`, else `Owner`.")
    Task: Keyword = about("The CRAB task, WMAgent request or workflow run; else the batch name or the executable's.")
    SubTask: Keyword = about("The step within the task.")


class AtSite(Fields):
    """Where it is."""

    Site: Keyword = about("The site, named as on jobs.")
    Tier: Keyword = about("First part of a CMS site's name.")


@cache
def weighted_fields(model: type[Snapshot]) -> dict[str, str]:
    """Each gauge that has a weighted twin, with the twin's name."""
    return {name: name + WEIGHT_SUFFIX for name in model.model_fields if name + WEIGHT_SUFFIX in model.model_fields}
