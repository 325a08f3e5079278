"""Removes a person from every index and from the state directory, and keeps the person's jobs from coming back."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass, field
from itertools import filterfalse
from typing import Self

from archiver.config import Config
from archiver.core.errors import IncompleteError
from archiver.ingest.pipeline import Pipeline
from archiver.ingest.sampling.sharing import SHARED_SAMPLES
from archiver.ingest.sources.batch import in_chunks
from archiver.questions.grouping import group_by
from archiver.questions.people import People, people_of
from archiver.records.document import UNDATED, Document, full_body
from archiver.records.erasures import PERSON_FIELDS, Erasure, as_file_owner, as_submitter, may_be_anothers, people_in
from archiver.records.kinds import JOB_KINDS, KINDS
from archiver.records.privacy import PSEUDONYM_PREFIX, PrivacyRules, is_pseudonym
from archiver.records.transfers.model import TRANSFERS
from archiver.records.users import split_id
from archiver.state.field_budget import FieldBudget
from archiver.store.archive import Archive
from archiver.store.clock import both_clocks
from archiver.store.coverage import closed_in_words, no_index_error
from archiver.store.indices import check_read_access, force_refresh, open_indices
from archiver.store.lookup import delete_documents
from archiver.store.query import EVERYTHING, Json, all_of, any_of, exists, starts_with, term, terms
from archiver.store.search import Search
from archiver.store.searches import has_any
from archiver.store.shared_documents import add_erasures
from archiver.upkeep.ledger import update_ledger
from archiver.upkeep.transfer_links import linked_pages, with_their_jobs

_PAGE = 2000
_MAX_SWEEPS = 4
_OUR_SUFFIX = re.compile(rf"\d{{4}}\.\d\d|{UNDATED}")


@dataclass
class Erased:
    counts: Counter[str] = field(default_factory=Counter)  # by kind of index, and `dead_letters` and `parked`
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    people: set[str] = field(default_factory=set)  # the names in the documents that were found
    torn: set[str] = field(default_factory=set)  # the ids of the jobs that were spared, since the jobs may be another's


@dataclass
class _Person:
    """The person to erase. Without a `domain`, that is everyone with the login name."""

    typed: str
    login: str
    domain: str | None
    is_alone: bool  # the archive knows the name in this domain and in no other
    privacy: PrivacyRules

    @classmethod
    def named(cls, typed: str, people: People, config: Config) -> Self:
        """Find who is meant. Raise if the name is several people's."""
        # Pseudonyms under the configured key count even if nothing is pseudonymised any longer.
        hidden = ["@people"] if config.privacy.secret("key") else []
        privacy = PrivacyRules(config.privacy.model_copy(update={"pseudonymise": hidden}), config.records)
        people.require_one(spellings := privacy.user_spellings(typed))
        if people.ids_named(spellings) or "@" not in typed:
            return cls(typed, typed, None, True, privacy)
        login, domain = split_id(typed)
        ids = people.ids_named(privacy.user_spellings(login))
        return cls(typed, login, domain, bool(ids) and set(ids) <= set(privacy.id_spellings(typed)), privacy)

    def spellings(self, name: str) -> set[str]:
        return set(self.privacy.user_spellings(name))

    def names(self, login: str | None = None) -> set[str]:
        """Return what `people_in` gives for the person's records, or for those of another login in their domain."""
        login = login or self.login
        if self.domain is None:
            return self.spellings(login)
        full_name, bare = f"{login}@{self.domain}", self.spellings(login)
        ids = {*self.privacy.id_spellings(full_name), *(bare if self.is_alone else ())}
        return {f"{name}@" if name in bare else name for name in ids} | self.spellings(full_name)

    def unplaced(self, archive: Archive) -> int:
        """Count the records that have the person's name without a domain, and that `names` does not cover."""
        names, bare = self.names(), {f"{name}@" for name in self.spellings(self.login)}
        if self.domain is None or bare <= names:
            return 0
        pages = linked_pages(archive, self.privacy, all_of(_naming(bare), but=[exists("LinkedTo")]))
        placed = {hit["_id"] for page in pages for hit, _ in page}  # transfers whose job shows whose they are
        hits = (hit for kind in KINDS for hit in _hits(archive, kind, bare) if hit["_id"] not in placed)
        return sum(names.isdisjoint(people_in(full_body(hit["_source"]))) for hit in hits)


def erase(pipeline: Pipeline, user: str, *, dry_run: bool, also_torn: bool = False) -> Erased:
    """Delete a person's records, or with `dry_run` only count them."""
    client, result = pipeline.client, Erased(Counter(dict.fromkeys(KINDS, 0)))
    check_read_access(client)
    # Who is one person depends on the settings that the archive was filled under.
    config = pipeline.config.model_copy(update={"records": Archive.open(pipeline.config, client).config.records})
    archive = Archive.for_upkeep(config, client, skips_closed=True)
    if is_empty := archive.is_empty():  # the person is still kept out of an archive that is about to be filled
        result.warnings.append(str(no_index_error(f"{client.prefix}-*")))
    else:
        _require_all(archive)
    until = int(max(both_clocks(client, "nothing was erased")))
    force_refresh(client, [index for kind in KINDS for index in archive.indices(kind)])
    person = _Person.named(user, People() if is_empty else people_of(archive), config)
    names = person.names()
    eraser = _Eraser(pipeline, archive, names, dry_run, also_torn, result)
    submitters = set() if is_empty else _submitter_names(archive, person)
    if not dry_run:  # first, so that a daemon stops storing the jobs before the jobs are deleted
        file_owners = () if person.domain is None else map(as_file_owner, person.spellings(person.login))
        entries = (*names, *map(as_submitter, submitters), *file_owners)
        add_erasures(client, [Erasure.of(name, until) for name in entries])
        pipeline.admission.reload()
    eraser.erase_from_state()
    if is_empty:
        return result
    eraser.erase_unlinked_transfers()
    for kind in KINDS.values():
        eraser.erase_kind(kind.name, names | submitters if kind.names_submitters else names)
    result.problems = [f"cannot delete from {index}: {cause}" for index, cause in eraser.failures.items()]
    if not dry_run:  # a writer may have parked a record just after the first time
        eraser.erase_from_state()
        result.warnings += update_ledger(pipeline)
    if result.torn:
        result.warnings.append(
            f"jobs that may be another person's, since they may be mixed with a torn record, are not deleted: "
            f"{', '.join(sorted(result.torn))}. Run `condor-archiver verify --repair` on the schedd's history files, "
            "and then `erase` again. If a job is still listed, or the files are gone, --also-torn deletes it."
        )
    if unplaced := person.unplaced(archive):
        result.warnings.append(
            f"{unplaced:,} records of {person.login} have no domain, and are not deleted, since they may be a "
            f"namesake's. To delete them, give --user {person.login}@."
        )
    is_met = not result.people.isdisjoint(
        {*person.spellings(user), *person.spellings(person.login)} - {user, person.login}
    )
    if not (is_pseudonym(person.login) or is_met) and _has_pseudonyms(archive):
        cause = (
            f"none is that of {user} under privacy.key" if person.privacy.pseudonymises else "privacy.key is not set"
        )
        result.warnings.append(
            f"the archive holds pseudonyms, and {cause}, so records of theirs may remain. "
            "Run `erase` once with each key that the archive has had, or give the pseudonym as --user."
        )
    return result


def _submitter_names(archive: Archive, person: _Person) -> set[str]:
    """Return the person's names of the form `GROUP.USER`, which a negotiator uses if it does not know the group.

    For the user `lee`, the names `ann.lee` and `physics.ann.lee` are left out if someone else's jobs have `ann.lee`.
    """
    user, names = person.login, person.spellings(person.login)

    def values(kinds: Iterable[str], query: Json, name: str) -> set[str]:
        return {group.key[0] for kind in kinds for group in group_by(archive, kind, query, [name])} - {None}

    with_jobs = ("jobs", "queue")
    groups = values(with_jobs, _naming(names), "Group") | values(["jobs"], _naming(names), "AcctGroup")
    dotted = {f"{group}.{user}" for group in groups}
    with_submitters = [kind.name for kind in KINDS.values() if kind.names_submitters]
    dotted |= {name for name in values(with_submitters, EVERYTHING, "UserName") if name.endswith(f".{user}")}

    def is_anothers(name: str) -> bool:
        parts = name.split(".")
        starts = range(len(parts) - user.count(".") - 1)
        endings = {spelt for start in starts for spelt in person.spellings(".".join(parts[start:]))}
        return any(has_any(archive, kind, all_of(_naming(endings), but=[_naming(names)])) for kind in with_jobs)

    return {name for login in filterfalse(is_anothers, dotted) for name in person.names(login)}


@dataclass
class _Eraser:
    """Deletes the records that have one of a person's `names`, and counts the records in `result`."""

    pipeline: Pipeline
    archive: Archive
    names: Set[str]
    dry_run: bool
    also_torn: bool
    result: Erased
    failures: dict[str, str] = field(default_factory=dict)  # by index, why the index refused a deletion

    def erase_from_state(self) -> None:
        client, state = self.pipeline.client, self.pipeline.state
        letters = [letter for letter in state.dead_letters if self._is_named(letter.document)]
        parked = state.parked.matching(self._is_named)
        self.result.counts.update(dead_letters=len(letters), parked=len(parked))
        if not self.dry_run:
            for letter in letters:
                state.dead_letters.remove(letter)
            if parked:
                state.parked.remove(parked)
            FieldBudget(state.database, self.pipeline.config.server).forget_owners(_logins(self.names))
            # This document holds the latest sample's rows, and the next sample writes it again.
            client.delete_document(SHARED_SAMPLES.index_name(client.prefix), SHARED_SAMPLES.id)

    def _is_named(self, document: Document) -> bool:
        people, privacy = people_in(document.body), self.pipeline.converter.normaliser.privacy
        if document.key.kind == TRANSFERS and "LinkedTo" not in document.body and not self.archive.is_empty():
            people |= people_in(with_their_jobs(self.archive, privacy, [document.body])[0])
        return not self.names.isdisjoint(people)

    def erase_unlinked_transfers(self) -> None:
        """Delete the transfers that only their job shows to be this person's, while that job is still there."""
        privacy, names = self.pipeline.converter.normaliser.privacy, self.names
        for page in linked_pages(self.archive, privacy, all_of(but=[exists("LinkedTo")])):
            hits = [hit for hit, linked in page if not names.isdisjoint(people_in(linked.body))]
            self._delete(TRANSFERS, [hit for hit in hits if names.isdisjoint(people_in(hit["_source"]))])

    def erase_kind(self, kind: str, names: Set[str]) -> None:
        """Delete until nothing is left, since a batch may have been on its way to the server."""
        client, result = self.pipeline.client, self.result
        for _ in range(1 if self.dry_run else _MAX_SWEEPS):
            force_refresh(client, open_indices(client, kind))  # listed anew, since a batch may have made an index
            hits = (hit for hit in _hits(self.archive, kind, names) if hit["_index"] not in self.failures)
            count_before = result.counts[kind]
            for page in in_chunks(hits, _PAGE):
                result.people.update(*(people_in(full_body(hit["_source"])) for hit in page))
                torn = {hit["_id"] for hit in page if not self.also_torn and may_be_anothers(full_body(hit["_source"]))}
                result.torn |= torn
                self._delete(kind, [hit for hit in page if hit["_id"] not in torn])
            if result.counts[kind] == count_before:
                break

    def _delete(self, kind: str, hits: list[Json]) -> None:
        deleted = len(hits) if self.dry_run else delete_documents(self.pipeline.client, hits, self.failures)
        self.result.counts[kind] += deleted


def _require_all(archive: Archive) -> None:
    """Raise unless every index can be read. Some transfers are known to be a person's only while the jobs are there."""
    archive.require(KINDS)
    if archive.omissions.closed:
        named, remedy = closed_in_words(archive.omissions.closed)
        raise IncompleteError(f"nothing was erased, since {named} cannot be searched", remedy)


def _logins(names: Set[str]) -> set[str]:
    """Return the names, each with and without its domain."""
    return {*names, *(split_id(name)[0] for name in names)}


def _has_pseudonyms(archive: Archive) -> bool:
    query = any_of(*(starts_with(name, PSEUDONYM_PREFIX) for name in PERSON_FIELDS))
    return any(has_any(archive, kind, query) for kind in KINDS)


def _naming(names: Set[str]) -> Json:
    """Return the query for the documents that have one of the names, in any domain."""
    logins = _logins(names)
    by_field = (terms(name, logins) for name in (*PERSON_FIELDS, "User"))
    return any_of(*by_field, *(starts_with("User", f"{name}@") for name in logins))


def _hits(archive: Archive, kind: str, names: Set[str]) -> Iterator[Json]:
    named = [_naming(names), term("flags", "minimal")]
    if kind in JOB_KINDS:  # the owner may be in `expressions`, which cannot be searched
        named.append(all_of(but=[exists("Owner")]))
    fields = [*PERSON_FIELDS, "User", "UserId"]
    source = [*fields, *(f"expressions.{name}" for name in fields), "raw", "flags"]
    for hit in archive.scan(Search(kind, any_of(*named), options={"_source": source}), _PAGE):
        # A restored copy of an index counts, and so does an index behind an alias that has such a name.
        # An index of another archive with a longer prefix does not.
        _, stem, suffix = hit["_index"].partition(f"{archive.config.index_prefix}-{kind}-")
        is_in_archive = not stem or _OUR_SUFFIX.match(suffix)
        if is_in_archive and not names.isdisjoint(people_in(full_body(hit.get("_source", {})))):
            yield hit
