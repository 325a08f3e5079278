"""What one user may see: the pool's totals, and their own jobs."""

from collections.abc import Iterable

from archiver.questions.filters import Filter
from archiver.questions.people import people_of
from archiver.questions.report.panel import Panel, PanelType
from archiver.questions.usage.tables import tables_of
from archiver.records.kinds import KINDS
from archiver.records.privacy import PrivacyRules
from archiver.records.snapshots.model import PASS
from archiver.records.users import split_id
from archiver.store.archive import Archive
from archiver.store.query import EVERYTHING, FILTER_FIELDS, NOTHING, Json, any_of, terms

# A total that is split or filtered by any other field could name a person or their work.
_IMPERSONAL_FIELDS = frozenset(
    (
        *("Site", "Tier", "Country", "Host", "Pool", "ScheddName", "NegotiatorName", "Missing", "GpuModel"),
        *("Type", "PriorityBlock", "WorkflowSystem", "UsageClass", "Direction", "Protocol"),
        *("Outcome", "Cause", "ReasonClass", "ErrorClass", "ErrorType", "AppExitCode", "EventSource"),
    )
)
# Among the kinds that name users, the rows that are about nobody.
_IMPERSONAL_LEVELS = {
    "queue": (PASS, "schedd"),
    "demand": (PASS, "site"),
    "negotiators": (PASS, "negotiator", "group"),
    "trends": (PASS, "total", "site", "type", "schedd"),
}


def are_impersonal(keys_or_fields: Iterable[str]) -> bool:
    """Whether a total that is filtered or split by the keys or fields is still the pool's."""
    return all(FILTER_FIELDS.get(name, (name,))[0] in _IMPERSONAL_FIELDS for name in keys_or_fields)


def spellings_of(archive: Archive, login: str) -> set[str]:
    """Return the names under which pages may link to the visitor with this login."""
    privacy = PrivacyRules(archive.config.privacy, archive.config.records)
    names = {*privacy.user_spellings(login), *privacy.user_spellings(split_id(login)[0])}
    return {*names, *privacy.id_spellings(login), *people_of(archive).ids_named(privacy.user_spellings(login))}


def own_jobs(archive: Archive, login: str) -> Filter | None:
    """Return the filter for a visitor's own jobs. None if the login is the name of several people."""
    people, spellings = people_of(archive), PrivacyRules(archive.config.privacy).user_spellings(login)
    # The ids keep out a namesake whom the archive does not know yet, such as one whose first job is still queued.
    return None if people.are_several(spellings) else Filter({"user": [login]}, person=people.ids_named(spellings))


def is_login_of(archive: Archive, login: str, name: str) -> bool:
    """Return whether a login and a table's name are surely one person. A name that several people have is nobody."""
    people, privacy = people_of(archive), PrivacyRules(archive.config.privacy, archive.config.records)

    def identities(text: str) -> set[str]:
        spellings = privacy.user_spellings(text)
        return (
            set()
            if people.are_several(spellings)
            else {text, *privacy.id_spellings(text), *people.ids_named(spellings)}
        )

    return not identities(login).isdisjoint(identities(name))


def projects_led_by(archive: Archive, login: str) -> list[str]:
    """Return the projects among whose `leaders` the tables name this visitor."""
    rows = tables_of(archive).rows("project")
    return [row.name for row in rows if any(is_login_of(archive, login, leader) for leader in row.leaders)]


def only_jobs_with(field: str, stored_names: Iterable[str]) -> dict[str, Json]:
    """Return, for each kind, the query for the documents of some users, projects or groups.

    An attempt counts for its job's project and group, which may have been edited since, so no attempt is hidden for
    these. A question must therefore have the names in its filter too.
    """
    query = terms(field, stored_names)
    visible = {kind: query if field in KINDS[kind].fields else EVERYTHING for kind in KINDS}
    return visible if field.startswith("User") else visible | {"attempts": EVERYTHING}


def _names_users(kind: str) -> bool:
    return "UserName" in KINDS[kind].fields


def is_pool_total(panel: Panel, job_filter: Filter) -> bool:
    rows = panel.rows
    if not _names_users(rows.kind) or rows.level in _IMPERSONAL_LEVELS.get(rows.kind, ()):
        return True
    return panel.type is not PanelType.LIST and are_impersonal([*job_filter.names, *(key.field for key in panel.by)])


def visible_to(archive: Archive, login: str) -> dict[str, Json]:
    """Return, for each kind, the query for the documents that exist for a user who sees only their own jobs."""
    jobs = own_jobs(archive, login)
    of_user = jobs.name_query(archive.config) if jobs else NOTHING
    return {
        kind: any_of(of_user, terms("Level", _IMPERSONAL_LEVELS.get(kind, ()))) if _names_users(kind) else EVERYTHING
        for kind in KINDS
    }
