"""The filter that every question takes: names to match, and a time range."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from archiver.config import Config
from archiver.core.errors import UsageError
from archiver.core.times import TimeRange
from archiver.records.privacy import PrivacyRules
from archiver.records.site_and_account import host_of
from archiver.store.query import FILTER_FIELDS, Json, all_of, any_of, between, starts_with, terms

FilterValues = Mapping[str, Sequence[str]]

_MAX_WORDS_PER_TASK = 30
_MAX_WORDS_PER_USER = 4


@dataclass(frozen=True)
class Filter:
    """Selects documents by name and time. A document must match one value under each key of `names`."""

    names: FilterValues = field(default_factory=dict)
    times: TimeRange = field(default_factory=TimeRange)

    @classmethod
    def parse(
        cls, typed: Mapping[str, Sequence[str] | None], since: str | None = None, until: str | None = None
    ) -> Self:
        names = {key: [decode_argument(name) for name in texts] for key, texts in typed.items() if texts}
        for key, texts in names.items():
            if not all(name.strip() for name in texts):
                raise UsageError(f"--{key} is empty", "Give it a name, or leave it out.")
        return cls(names, TimeRange.parse(since, until))

    def only(self, keys: Iterable[str]) -> Self:
        """Return the filter with the names of only the given keys."""
        return replace(self, names={key: self.names[key] for key in keys if key in self.names})

    def in_month(self, month: str) -> Self:
        """Return the filter for the calendar month that `--month` gives."""
        if self.times != TimeRange():
            raise UsageError("--month and --since or --until each choose the period", "Give one or the other.")
        return replace(self, times=TimeRange.of_month(month))

    def query(self, config: Config) -> Json:
        return all_of(between(*self.times), self.name_query(config))

    def name_query(self, config: Config) -> Json:
        privacy = PrivacyRules(config.privacy)
        return all_of(*(matching(key, names, privacy) for key, names in self.names.items()))

    def name_test(self, config: Config) -> Callable[[Json], bool]:
        """Return a function that says whether a fetched document has the names that `name_query` asks for."""
        privacy = PrivacyRules(config.privacy)
        tests = [(FILTER_FIELDS[key], *_stored_names(key, names, privacy)) for key, names in self.names.items()]
        return lambda document: all(
            any(document.get(path) in stored for path in paths) or document.get("Task", "").startswith(prefixes)
            for paths, stored, prefixes in tests
        )


def decode_argument(typed: str) -> str:
    """Decode a command-line argument as an ad's bytes are decoded."""
    return typed.encode(errors="surrogateescape").decode(errors="replace")


def matching(key: str, names: Sequence[str], privacy: PrivacyRules) -> Json:
    """Return the query for one key of the filter."""
    stored, task_prefixes = _stored_names(key, names, privacy)
    by_prefix = (starts_with("Task", prefix) for prefix in task_prefixes)
    return any_of(*(terms(path, stored) for path in FILTER_FIELDS[key]), *by_prefix)


def _stored_names(key: str, names: Sequence[str], privacy: PrivacyRules) -> tuple[list[str], tuple[str, ...]]:
    """Return the values that the names may be stored as, pseudonyms included, and any prefixes of matching tasks."""
    if key == "user":
        return [stored for name in names for stored in privacy.user_spellings(name)], ()
    if key == "host":
        return [host_of(name) for name in names], ()
    if key in ("task", "project", "group"):  # a person's name in such a name is stored as the pseudonym
        # DAGMan names each run `FILE+CLUSTER`.
        dags = [name for name in names if key == "task" and name.endswith(".dag")]
        runs = (f"{stored}+" for name in dags for stored in task_spellings(name, privacy))
        return [stored for name in names for stored in task_spellings(name, privacy)], tuple(runs)
    return list(names), ()


def task_spellings(name: str, privacy: PrivacyRules) -> list[str]:
    """Return the ways that a name such as a task's may be stored: any few of its words may name a user, in any case."""
    words = list(re.finditer(r"[^\W_]+", name))[:_MAX_WORDS_PER_TASK]
    phrases = [
        name[first.start() : last.end()]
        for at, first in enumerate(words)
        for last in words[at : at + _MAX_WORDS_PER_USER]
    ]
    users = (user for phrase in phrases for user in (phrase, phrase.lower(), phrase.capitalize()))
    return list(dict.fromkeys([name, *(privacy.hide_user_in(name, user) for user in users)]))
