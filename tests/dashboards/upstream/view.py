"""What the products have in common: the dashboard's state, a data view, the ladder of intervals, and the result."""

import json
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.dashboards.upstream import kql

OTHER = "__other__"
MINUTE, HOUR, DAY = 60, 3600, 86400
# An automatic bucket has the interval beside the first bound that is above the length wanted.
_LADDER = [(45, 30), (3 * MINUTE, MINUTE), (9 * MINUTE, 5 * MINUTE), (20 * MINUTE, 10 * MINUTE)]
_LADDER += [(45 * MINUTE, 30 * MINUTE), (2 * HOUR, HOUR), (6 * HOUR, 3 * HOUR), (DAY, 12 * HOUR), (7 * DAY, DAY)]
_NUMBERS = {"long", "double"}
_SUITABLE = {
    "filter": {"keyword", "boolean", "date", *_NUMBERS},
    "terms": {"keyword", "boolean", *_NUMBERS},
    "date_histogram": {"date"},
    "cardinality": {"keyword", "date", *_NUMBERS},
    "min": {"date", *_NUMBERS},
    "max": {"date", *_NUMBERS},
}


class FieldError(Exception):
    """The panel would show an error, since its data view has no such field, or none of a suitable type."""


class State(NamedTuple):
    """The time picker, in epoch seconds, the filter pills as queries, and the browser's time zone."""

    since: int
    until: int
    filters: tuple = ()
    zone: str = "UTC"


def seconds_in(text):
    return int(text[:-1]) * {"s": 1, "m": MINUTE, "h": HOUR, "d": DAY}[text[-1]]


def interval_near(buckets, state):
    return next(interval for bound, interval in _LADDER if bound > (state.until - state.since) / buckets)


def interval_within(buckets, state):
    return max((interval for _, interval in _LADDER if interval <= (state.until - state.since) / buckets), default=1)


class Searcher:
    """A server whose answers are remembered, since dashboards share panels. `prefix` takes the place of `condor`."""

    def __init__(self, server, prefix):
        self.server, self.prefix, self._answers = server, prefix, {}

    def ask(self, pattern, endpoint, body=None):
        indices = ",".join(self.prefix + part.removeprefix("condor") for part in pattern.split(","))
        path = f"/{indices}/{endpoint}"
        key = path, json.dumps(body)
        if key not in self._answers:
            self._answers[key] = json.dumps(self.server.request("POST", path, body, allow=[404]))
        return json.loads(self._answers[key])

    def types(self, pattern):
        if pattern not in self._answers:
            fields = self.ask(pattern, "_field_caps?fields=*").get("fields", {})
            self._answers[pattern] = {name: next(iter(types)) for name, types in fields.items()}
        return self._answers[pattern]


class DataView:
    def __init__(self, searcher, attributes):
        self.searcher, self.pattern, self.time_field = searcher, attributes["title"], attributes.get("timeFieldName")
        # Kibana reads the fields from the server. OpenSearch Dashboards has only those that the object lists.
        self.types = live = searcher.types(self.pattern)
        if listed := json.loads(attributes.get("fields", "[]")):
            self.types = {each["name"]: each["esTypes"][0] for each in listed}
            assert all(live.get(name, kind) == kind for name, kind in self.types.items())

    def field(self, name, use="filter"):
        if use == "filter" and name.startswith("custom."):  # mapped only once an ad has the attribute
            return name
        if self.types.get(name) not in _SUITABLE.get(use, _NUMBERS):
            raise FieldError(f"{self.pattern} has no field {name} for {use}")
        return name

    def kql(self, query):
        return kql.translate(query, self.field)

    def search(self, state, clauses, body):
        if self.time_field:
            bounds = {"gte": state.since, "lte": state.until, "format": "epoch_second"}
            clauses = [*clauses, {"range": {self.field(self.time_field, "date_histogram"): bounds}}]
        answer = self.searcher.ask(self.pattern, "_search", {"size": 0, **body, "query": kql.all_of(clauses)})
        if "error" in answer:
            raise FieldError(f"there is no index {self.pattern}")
        assert not answer["_shards"]["failed"], answer["_shards"]
        return answer


@dataclass
class Series:
    """Only the buckets that have documents are fetched. `empty` is what the others come to."""

    points: dict = field(default_factory=dict)
    empty: float | None = None
    is_bridged: bool = False  # a straight line is drawn across buckets without a value

    def at(self, start):
        value = self.points.get(start, self.empty)
        known = [(time, each) for time, each in sorted(self.points.items()) if each is not None and self.is_bridged]
        before, after = [each for each in known if each[0] < start], [each for each in known if each[0] > start]
        if value is not None or not before or not after:
            return value
        (first, low), (last, high) = before[-1], after[0]
        return low + (high - low) * (start - first) / (last - first)


@dataclass
class Shown:
    """`rows` are ({field: key}, {label: value}), in the order shown. A chart has `series` by key or label instead."""

    rows: list = field(default_factory=list)
    series: dict = field(default_factory=dict)
    starts: range = range(0)  # of the buckets that a chart draws
    ignores_filters: bool = False
