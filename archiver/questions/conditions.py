"""Conditions on documents. Each can be written as a query for the server, and as KQL for a saved object."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

from archiver.store.query import Json, all_of, any_of, exists, starts_with, terms


@dataclass(frozen=True)
class Is:
    """The field has one of the values; or, with none given, any value that starts with `prefix`."""

    field: str
    values: tuple[str | int | bool, ...] = ()
    negated: bool = False
    prefix: str = ""  # letters only, since KQL cannot quote it

    @property
    def fields(self) -> list[str]:
        return [self.field]

    @property
    def kql(self) -> str:
        choices = " or ".join(map(json.dumps, self.values)) or f"{self.prefix}*"
        test = f"{self.field}: ({choices})" if len(self.values) > 1 else f"{self.field}: {choices}"
        return f"not {test}" if self.negated else test

    @property
    def query(self) -> Json:
        if self.values:
            test = terms(self.field, self.values)
        else:
            test = starts_with(self.field, self.prefix) if self.prefix else exists(self.field)
        return all_of(but=[test]) if self.negated else test


@dataclass(frozen=True)
class AtMost:
    field: str
    limit: int

    @property
    def fields(self) -> list[str]:
        return [self.field]

    @property
    def kql(self) -> str:
        return f"{self.field} <= {self.limit}"

    @property
    def query(self) -> Json:
        return {"range": {self.field: {"lte": self.limit}}}


@dataclass(frozen=True)
class Either:
    """All the conditions of at least one alternative hold."""

    alternatives: tuple[tuple["Condition", ...], ...]
    negated: bool = False

    @property
    def fields(self) -> list[str]:
        return [field for each in self.alternatives for condition in each for field in condition.fields]

    @property
    def kql(self) -> str:
        test = " or ".join(f"({kql(each)})" if len(each) > 1 else kql(each) for each in self.alternatives)
        return f"not ({test})" if self.negated else f"({test})"

    @property
    def query(self) -> Json:
        test = any_of(*map(query_of, self.alternatives))
        return all_of(but=[test]) if self.negated else test


Condition = Is | AtMost | Either


def kql(conditions: Iterable[Condition]) -> str:
    return " and ".join(condition.kql for condition in conditions)


def query_of(conditions: Iterable[Condition]) -> Json:
    return all_of(*(condition.query for condition in conditions))
