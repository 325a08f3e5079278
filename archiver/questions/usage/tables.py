"""The site's own tables of users, projects, groups and sites, and which row a name in an answer belongs to."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple, cast

from archiver.config import Config
from archiver.config.values import MAIL_ADDRESS
from archiver.core.periods import PERIOD_NAMES
from archiver.questions.filters import task_spellings
from archiver.questions.people import people_of
from archiver.questions.usage.figures import FIGURES
from archiver.questions.usage.table_file import (
    ALLOCATION,
    ALLOCATION_START,
    EMAIL,
    LEADERS,
    TableError,
    TableFile,
    key_of,
    read_table_file,
)
from archiver.records.kinds import KINDS
from archiver.records.privacy import PrivacyRules
from archiver.records.users import UserRules, split_id, user_id
from archiver.store.archive import Archive
from archiver.store.query import FILTER_FIELDS

_OWN_NAMES = frozenset(
    (
        *FILTER_FIELDS,
        *PERIOD_NAMES,
        *FIGURES,
        "cost",
        "available_core_hours",
        "used_share",
        "core_hours_change",
        "allocation_used_core_hours",
    )
)
_NAMED_ADDRESS = re.compile(r'(?:"[^"]*" *|[^,;<>@"]*)<([^<>]*)>')
_NO_KEYS = (ALLOCATION, ALLOCATION_START)
_PLAIN_COLUMNS = (EMAIL, LEADERS, *_NO_KEYS)  # users and projects may each have these


class TableKey(NamedTuple):
    """A column by which `usage` can split its rows."""

    name: str  # as it is typed and shown
    subject: str  # `user`, `project`, `group` or `site`
    column: str  # in `TableRow.cells`
    heading: str  # as the file spells it


@dataclass(eq=False)
class TableRow:
    """All that the tables say of one user, project, group or site."""

    name: str  # as the table spells it
    place: str  # the file and the line
    cells: dict[str, str] = field(default_factory=dict)  # by column, without the empty cells
    allocation_core_hours: float | None = None
    allocation_start: date | None = None

    @property
    def leaders(self) -> list[str]:
        return re.findall(r"[^\s,;]+", self.cells.get(LEADERS, ""))

    @property
    def addresses(self) -> list[str]:
        """What the row gives as addresses, good or bad. `Ann <ann@example.org>` is one, and so is `ann li@x.org`."""
        cell = _NAMED_ADDRESS.sub(r",\1,", self.cells.get(EMAIL, ""))
        parts = [part.strip().removeprefix("mailto:") for part in re.split("[,;]", cell) if part.strip()]
        listed = [word for part in parts for word in (part.split() if all(map(is_address, part.split())) else [part])]
        return list({address.lower(): address for address in listed}.values())


def is_address(text: str) -> bool:
    """Return whether a table's text is an address. Without a domain, a word such as `none` would go to a local user."""
    return "@" in text and bool(MAIL_ADDRESS.fullmatch(text))


class Tables:
    """The files of `usage.tables`, as they are now. Several files about one subject are joined by its names."""

    def __init__(self, config: Config) -> None:
        self.files = [read_table_file(path, config.encoding) for path in dict.fromkeys(config.usage.tables)]
        self.keys = _keys_of(self.files)
        self._users = UserRules(config.records)
        self._rows: dict[str, dict[str, TableRow]] = defaultdict(dict)
        for file in self.files:
            self._add(file)

    def _add(self, file: TableFile) -> None:
        places: dict[str, str] = {}
        spellings: dict[tuple[str, str], str] = {}  # `physics` is `Physics`, if that came first
        for line in file.lines:
            name = self._standard(file.subject, line.name)
            if places.setdefault(name, line.place) != line.place:
                raise TableError(
                    f"{line.place}: the {file.subject} {line.name[:100]!r} is there twice, "
                    f"first on {places[name].rpartition(', ')[2]}",
                    "Keep one of the two rows.",
                )
            row = self._rows[file.subject].setdefault(name, TableRow(line.name, line.place))
            for column, cell in line.cells.items():
                is_key = column not in _PLAIN_COLUMNS
                row.cells[column] = spellings.setdefault((column, cell.casefold()), cell) if is_key else cell
            row.allocation_start = line.allocation_start or row.allocation_start
            if line.allocation_core_hours is not None:
                row.allocation_core_hours = line.allocation_core_hours

    def _standard(self, subject: str, name: str) -> str:
        """Return the spelling in which the archive stores a name, if it has no pseudonyms."""
        if subject == "user":
            bare, domain = split_id(name)
            return user_id(bare, self._users.merged(domain))
        return name.lower() if subject == "group" else name

    def key_named(self, typed: str) -> TableKey | None:
        """Return the key that a typed name stands for, in any letter case. A field keeps its own exact spelling."""
        key = self.keys.get(key_of(typed))
        return None if key and typed != key.heading and typed in KINDS["jobs"].fields else key

    def rows(self, subject: str) -> list[TableRow]:
        return list(self._rows[subject].values())

    def has_column(self, subject: str, column: str) -> bool:
        return any(file.subject == subject and column in file.headings for file in self.files)


class ArchiveTables(Tables):
    """The tables, with look-ups by the names that one archive's answers hold."""

    def __init__(self, archive: Archive) -> None:
        super().__init__(archive.config)
        self._archive = archive
        self._by_spelling: dict[str, dict[str, TableRow]] = {}

    def row_of(self, subject: str, stored_name: object) -> TableRow | None:
        """Return the row for a value that `--by SUBJECT` gives, or None if the tables lack it."""
        if stored_name is None or not self._rows[subject]:
            return None
        if subject not in self._by_spelling:
            self._by_spelling[subject] = self._index(subject)
        name = self._standard(subject, unicodedata.normalize("NFC", str(stored_name)))
        return self._by_spelling[subject].get(name)

    def value_of(self, key: TableKey, stored_name: object) -> str | None:
        """Return a key's value for a name of its subject. None if the name is missing, or its cell is empty."""
        row = self.row_of(key.subject, stored_name)
        return row.cells.get(key.column) if row else None

    def _index(self, subject: str) -> dict[str, TableRow]:
        privacy = PrivacyRules(self._archive.config.privacy, self._archive.config.records)
        if subject == "user":
            return self._index_users(privacy)
        claims: dict[str, set[TableRow]] = defaultdict(set)
        for row in self.rows(subject) if privacy.pseudonymises else ():
            for spelling in (*task_spellings(row.name, privacy), privacy.pseudonym(row.name)):
                claims[self._standard(subject, spelling)].add(row)
        return {spelling: rows.pop() for spelling, rows in claims.items() if len(rows) == 1} | self._rows[subject]

    def _index_users(self, privacy: PrivacyRules) -> dict[str, TableRow]:
        """Index the rows by `UserId`, and by the name where only one person has it. A row with a domain wins."""
        people, by_name, by_id = people_of(self._archive), dict[str, TableRow](), dict[str, TableRow]()
        for name, row in self._rows["user"].items():
            spellings = privacy.user_spellings(name)
            if not people.are_several(spellings):
                by_name |= dict.fromkeys((*spellings, *people.ids_named(spellings)), row)
            for full_name in privacy.id_spellings(row.name):
                by_id[full_name] = row
                if people.ids_named(bare := [split_id(full_name)[0]]) == [full_name]:
                    by_id[bare[0]] = row
        return by_name | by_id


def tables_of(archive: Archive) -> ArchiveTables:
    """Return the tables, which are read once for each question."""
    if "tables" not in archive.remembered:
        archive.remembered["tables"] = ArchiveTables(archive)
    return cast(ArchiveTables, archive.remembered["tables"])


def _keys_of(files: Sequence[TableFile]) -> dict[str, TableKey]:
    """Return the keys by name. Where users and projects both have `email`, they are `user_email` and so on."""
    counts = Counter(column for file in files for column in file.headings)
    keys, files_by_key = {}, dict[str, TableFile]()
    for file in files:
        for column, heading in file.headings.items():
            name = f"{file.subject}_{column}" if column in _PLAIN_COLUMNS and counts[column] > 1 else column
            if column in _OWN_NAMES and column not in _NO_KEYS:
                raise TableError(
                    f"{file.place}: the column {heading!r} would hide the {column} that usage has itself",
                    f"Rename it, for example to {file.subject}_{column}.",
                )
            if (other := files_by_key.setdefault(name, file)) is not file:
                raise TableError(
                    f"{file.place}: the column {heading!r} is in {other.path} too",
                    "Rename it in one of them, or join the two files.",
                )
            if column not in _NO_KEYS:
                keys[name] = TableKey(name, file.subject, column, heading)
    return keys
