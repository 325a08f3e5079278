"""What can be measured of a group of documents, and the table of the measures of finished jobs.

Panels, Kibana's objects, `usage`, `job` and `query` all take their sums and ratios from the table at the end.
"""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import Literal, NamedTuple

from archiver.core.text import suggestion
from archiver.records.fields import SCHEMA_VERSION, FieldType
from archiver.records.kinds import KINDS
from archiver.store.older_documents import OLDER_SCHEMA
from archiver.store.query import Json, all_of, exists, terms

# A `sum` of no values is unknown. A `bare_sum` of none is 0, which takes the server a third less time.
Operation = Literal["count", "sum", "bare_sum", "avg", "min", "max", "percentile", "last"]


class Unit(StrEnum):
    """What a number is an amount of."""

    NUMBER = "number"
    SHARE = "share"  # 1 is the whole
    PERCENT = "percent"
    SECONDS = "seconds"
    MINUTES = "minutes"
    HOURS = "hours"  # also core, GPU and GiB hours
    BYTES = "bytes"
    MIB = "MiB"
    GB = "GB"
    MB_PER_SECOND = "MB/s"
    TIME = "time"  # a date with its time of day


_UNIT_BY_FIELD_NAME = {
    r"(Hrs?|Badput)$": Unit.HOURS,
    r"Mins$": Unit.MINUTES,
    r"(Seconds|Duration0)$": Unit.SECONDS,
    r"(Memory|MBs?)$": Unit.MIB,
    r"Bytes$": Unit.BYTES,
    r"^Percent|Eff$": Unit.PERCENT,
    r"DutyCycle$": Unit.SHARE,
}


def unit_of(field: str) -> Unit:
    """Return the unit of a stored field, which its type or the end of its name gives."""
    types = (kind.fields.get(field) for kind in KINDS.values())
    if any(field_type and field_type.kind == "date" for field_type in types):
        return Unit.TIME
    return next((unit for pattern, unit in _UNIT_BY_FIELD_NAME.items() if re.search(pattern, field)), Unit.NUMBER)


def check_fields(owner: str, fields: Iterable[str], kinds: Iterable[str] = KINDS) -> None:
    """Raise for a field that none of these kinds of document has. A search would quietly find nothing."""
    known = [KINDS[kind].fields for kind in kinds]

    def has(types: Mapping[str, FieldType], field: str) -> bool:
        name, _, member = field.partition(".")
        return name in types and (not member or member in types[name].mapping.get("properties", ()))

    for field in fields:
        if not field.startswith("custom.") and not any(has(types, field) for types in known):
            close = suggestion(field, (name for types in known for name in types))
            hint = f" Did you mean {close}?" if close else ""
            raise ValueError(f"{owner} uses the unknown field {field!r}.{hint}")


@dataclass(frozen=True)
class Is:
    """The condition that a field has one of the values; or, with none given, any value."""

    field: str
    values: tuple[str | int | bool, ...] = ()
    negated: bool = False

    @property
    def kql(self) -> str:
        choices = " or ".join(map(json.dumps, self.values)) or "*"
        test = f"{self.field}: ({choices})" if len(self.values) > 1 else f"{self.field}: {choices}"
        return f"not {test}" if self.negated else test

    @property
    def query(self) -> Json:
        test = terms(self.field, self.values) if self.values else exists(self.field)
        return all_of(but=[test]) if self.negated else test


@dataclass(frozen=True)
class Below:
    """The condition that a field is less than the limit."""

    field: str
    limit: float

    @property
    def kql(self) -> str:
        return f"{self.field} < {self.limit}"

    @property
    def query(self) -> Json:
        return {"range": {self.field: {"lt": self.limit}}}


class _IsOlder:
    """The condition that a document has not been migrated to today's schema."""

    field, query, kql = "archived", OLDER_SCHEMA, f"not archived.schema_version >= {SCHEMA_VERSION}"


IS_OLDER, IS_RUN = _IsOlder(), Is("RunFailed")
Condition = Is | Below | _IsOlder


def kql(conditions: Iterable[Condition]) -> str:
    return " and ".join(condition.kql for condition in conditions)


def query_of(conditions: Iterable[Condition]) -> Json:
    return all_of(*(condition.query for condition in conditions))


class Aggregate(NamedTuple):
    """One operation on one field. A count without a field counts documents."""

    operation: Operation
    field: str = ""
    percent: int = 0


@dataclass(frozen=True)
class Metric:
    """A measure of a group: `factor` times `of`, over `per`. Only the documents that meet `where` count."""

    label: str
    of: Aggregate
    per: Aggregate | None = None
    factor: float = 1
    where: tuple[Condition, ...] = ()
    trouble: float | None = None  # from this number up, the value is shown in red
    given_key: str = ""
    given_unit: Unit | None = None

    @cached_property
    def key(self) -> str:
        """The measure's name for programs. The default is made from the label, as in `core_hours`."""
        return self.given_key or "_".join(re.findall(r"[a-z0-9]+", self.label.lower()))

    @cached_property
    def unit(self) -> Unit:
        if self.given_unit:
            return self.given_unit
        if self.factor == 100:
            return Unit.PERCENT
        if self.per:
            return Unit.SHARE
        return Unit.NUMBER if self.of.operation == "count" else unit_of(self.of.field)

    @property
    def fields(self) -> list[str]:
        return [part.field for part in self.parts if part.field] + [condition.field for condition in self.where]

    @property
    def parts(self) -> list[Aggregate]:
        return [self.of, self.per] if self.per else [self.of]

    @property
    def is_plain(self) -> bool:
        return self.per is None and self.factor == 1 and not self.where

    def checked(self) -> "Metric":
        check_fields(f"the value {self.label!r}", self.fields)
        return self

    def labelled(self, label: str) -> "Metric":
        return replace(self, label=label, given_key=self.key)

    def in_percent(self) -> "Metric":
        """Turn a share into the percentage that panels show."""
        return replace(self, label=f"{self.label} (%)", factor=100, given_key=f"{self.key}_percent", given_unit=None)


def count(label: str, *where: Condition) -> Metric:
    return Metric(label, Aggregate("count"), where=where).checked()


def total(
    label: str, field: str, *where: Condition, factor: float = 1, key: str = "", unit: Unit | None = None
) -> Metric:
    return Metric(label, Aggregate("sum", field), None, factor, where, given_key=key, given_unit=unit).checked()


def measure(label: str, operation: Operation, field: str, factor: float = 1, unit: Unit | None = None) -> Metric:
    return Metric(label, Aggregate(operation, field), factor=factor, given_unit=unit).checked()


def percentile(label: str, field: str, percent: int) -> Metric:
    return Metric(label, Aggregate("percentile", field, percent)).checked()


def ratio(label: str, part: str, whole: str, key: str = "", unit: Unit | None = None) -> Metric:
    """Return the sum of one field as a share of the sum of another."""
    return Metric(label, Aggregate("sum", part), Aggregate("sum", whole), given_key=key, given_unit=unit).checked()


JOBS = count("Jobs")
FAILED_JOBS = total("Failed jobs", "JobFailed")
# These four are for a search of `RUNS` under the condition `IS_RUN`.
RUN_COUNT = count("Runs")
FAILED_RUNS = total("Failed runs", "RunFailed")
RUN_CORE_HOURS = total("Run core hours", "LastRunCoreHr")
FAILURE_RATE = measure("Failed", "avg", "RunFailed", unit=Unit.SHARE)
WALL_HOURS = total("Wall hours", "WallClockHr")
CORE_HOURS = total("Core hours", "CoreHr")
CPU_HOURS = total("CPU hours", "CumulativeCpuTimeHr")
GPU_HOURS = total("GPU hours", "GpuHr")
MEMORY_HOURS = total("Memory (GiB hours)", "MemoryGiBHr")
GOOD_CORE_HOURS = total("Good core hours", "CommittedCoreHr")
BADPUT = total("Badput (core hours)", "Badput")
WASTED_CORE_HOURS = total("Core hours without CPU use", "CpuBadput", key="wasted_core_hours")
MEASURED_GPU_HOURS = total("Measured hours", "GpuEffHeldHr")
BUSY_GPU_HOURS = total("Busy hours", "GpuEffUsedHr")
CPU_EFFICIENCY = ratio("CPU efficiency", "CpuEffUsedHr", "CpuEffHeldHr")
GPU_EFFICIENCY = ratio("GPU efficiency", "GpuEffUsedHr", "GpuEffHeldHr")
MEMORY_EFFICIENCY = ratio("Memory efficiency", "MemoryEffUsedGiBHr", "MemoryEffHeldGiBHr")
# These are for the ledger alone, whose rows are sums.
ENDED_JOBS = total("Jobs", "Jobs")
RUNNING_CORE_HOURS = total("Running core hours", "RunningCoreHr")
WASTED_GPU_HOURS = total("Wasted GPU hours", "WastedGpuHr")
WASTED_MEMORY_HOURS = total("Wasted memory (GiB hours)", "WastedMemoryGiBHr")
GOOD_SHARE = ratio("Work kept", "CommittedCoreHr", "FinishedCoreHr", key="good_share")
STARTS_PER_JOB = ratio("Starts per job", "Starts", "Jobs", unit=Unit.NUMBER)
HOLDS_PER_JOB = ratio("Holds per job", "Holds", "Jobs", unit=Unit.NUMBER)
SHORT_JOB_SHARE = ratio("Short job share", "ShortJobs", "Jobs")
MEAN_WAIT = ratio("Mean wait (hours)", "QueueHrs", "JobsWithWait", unit=Unit.HOURS)
