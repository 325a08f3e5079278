"""The filter that every question takes: names to match, and a time range."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from archiver.config import Config
from archiver.core.errors import UsageError
from archiver.core.periods import UTC_NAME
from archiver.core.times import DAY, TimeRange, TypedTimes
from archiver.records.dates import submit_time
from archiver.records.privacy import PrivacyRules
from archiver.records.site_and_account import host_of
from archiver.records.users import split_id
from archiver.store.query import FILTER_FIELDS, Json, all_of, any_of, between, exists, starts_with, terms

# The keys of a filter that say whose jobs are meant. A site or a host would leave out the jobs that wait.
OWNER_KEYS = ("user", "task", "subtask", "project", "group", "schedd")
FilterValues = Mapping[str, Sequence[str]]

RESTARTED = {"range": {"Starts": {"gt": 1}}}
_MAX_WORDS_PER_TASK = 30
_MAX_WORDS_PER_USER = 4


@dataclass(frozen=True)
class Filter:
    """Selects documents by name and time. A document must match one value under each key of `names`."""

    names: FilterValues = field(default_factory=dict)
    times: TimeRange = field(default_factory=TimeRange)
    person: Sequence[str] = ()  # the ids of one person. Documents of the same name in any other domain are left out
    zone: str = field(default=UTC_NAME, compare=False)  # in which the question's days, weeks and months begin
    typed_times: TypedTimes | None = field(default=None, compare=False, repr=False)  # for `in_zone` to read again

    @classmethod
    def parse(
        cls, typed: Mapping[str, Sequence[str] | None], since: str | None = None, until: str | None = None
    ) -> Self:
        """Check and read the options. The times are in UTC until `in_zone` is called."""
        names = {key: [decode_argument(name) for name in texts] for key, texts in typed.items() if texts}
        for key, texts in names.items():
            if not all(name.strip() for name in texts):
                raise UsageError(f"--{key} is empty", "Give it a name, or leave it out.")
        typed_times = TypedTimes(since, until).checked()
        return cls(names, typed_times.unchecked_range(UTC_NAME), typed_times=typed_times)

    def in_zone(self, zone: str) -> Self:
        """Return the filter with this time zone, and with its typed dates read in that zone."""
        times = self.times if self.typed_times is None else self.typed_times.in_zone(zone)
        return replace(self, times=times, zone=zone, typed_times=None)

    def only(self, keys: Iterable[str]) -> Self:
        """Return the filter with the names of only the given keys."""
        return replace(self, names={key: self.names[key] for key in keys if key in self.names})

    def in_month(self, month: str) -> Self:
        """Return the filter for the calendar month that `--month` gives."""
        if self.times != TimeRange():
            raise UsageError("--month and --since or --until each choose the period", "Give one or the other.")
        return replace(self, times=TimeRange.of_month(month, self.zone), typed_times=TypedTimes(month=month))

    def query(self, config: Config) -> Json:
        return all_of(between(*self.times), self.name_query(config))

    def name_query(self, config: Config) -> Json:
        privacy = PrivacyRules(config.privacy, config.records)
        clauses = (matching(key, names, privacy) for key, names in self.names.items())
        names = [split_id(full_name)[0] for full_name in self.person]
        namesakes = all_of(terms("UserName", names), exists("UserId"), but=[terms("UserId", [*self.person, *names])])
        return all_of(*clauses, but=[namesakes] if names else [])

    def name_test(self, config: Config) -> Callable[[Json], bool]:
        """Return a function that says whether a fetched document has the names that `name_query` asks for."""
        privacy = PrivacyRules(config.privacy, config.records)
        tests = [_stored_names(key, names, privacy) for key, names in self.names.items()]
        names = [split_id(full_name)[0] for full_name in self.person]

        def is_namesake(document: Json) -> bool:
            return document.get("UserName") in names and document.get("UserId") not in (None, *self.person, *names)

        return lambda document: (
            not is_namesake(document)
            and all(
                any(document.get(path) in stored[path] for path in stored)
                or document.get("Task", "").startswith(prefixes)
                for stored, prefixes in tests
            )
        )


def attempts_of(job_ids: Collection[str]) -> Json:
    """Return the query for these jobs' attempts. No run precedes its submission, so no earlier month is needed."""
    since = max(min(map(submit_time, job_ids)) - DAY, 0)
    return all_of(terms("GlobalJobId", job_ids), between(since or None, None))


def decode_argument(typed: str) -> str:
    """Decode a command-line argument as an ad's bytes are decoded."""
    return typed.encode(errors="surrogateescape").decode(errors="replace")


def matching(key: str, names: Sequence[str], privacy: PrivacyRules) -> Json:
    """Return the query for one key of the filter."""
    stored, task_prefixes = _stored_names(key, names, privacy)
    by_prefix = (starts_with("Task", prefix) for prefix in task_prefixes)
    return any_of(*(terms(path, values) for path, values in stored.items() if values), *by_prefix)


def _stored_names(key: str, names: Sequence[str], privacy: PrivacyRules) -> tuple[FilterValues, tuple[str, ...]]:
    """Return by field the values that the names may be stored as, and any prefixes of matching tasks."""
    spellings = [value for name in names for value in _spellings(key, name, privacy)]
    stored = dict.fromkeys(FILTER_FIELDS[key], spellings)
    if key == "user":
        stored["UserId"] = [value for name in names for value in privacy.id_spellings(name)]
    dags = [name for name in names if key == "task" and name.endswith(".dag")]  # DAGMan names each run `FILE+CLUSTER`
    return stored, tuple(f"{value}+" for name in dags for value in task_spellings(name, privacy))


def _spellings(key: str, name: str, privacy: PrivacyRules) -> list[str]:
    match key:
        case "user":
            return privacy.user_spellings(name)
        case "host":
            return [host_of(name)]
        case "task" | "subtask" | "project":  # a person's name in such a name is stored as the pseudonym
            return task_spellings(name, privacy)
        case "group":  # what is not migrated yet has the job's own spelling
            return list(dict.fromkeys([name, *map(str.lower, task_spellings(name, privacy))]))
    return [name]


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
