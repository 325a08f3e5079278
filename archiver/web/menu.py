"""The site's menu, which leaves out the pages about things that the pool does not have."""

from typing import NamedTuple

from archiver.core.errors import IncompleteError
from archiver.dashboards.catalogue import dashboard_named
from archiver.dashboards.catalogue import vocabulary as v
from archiver.questions.measures import Is, query_of
from archiver.questions.report.panel import PanelSource, Positive
from archiver.store.archive import Archive
from archiver.store.searches import plan_has_any
from archiver.web.address import Address


class Entry(NamedTuple):
    title: str
    path: str
    needs: tuple[PanelSource, ...] = ()  # the entry is shown if any of these has a document


class Item(NamedTuple):
    title: str
    address: str
    is_current: bool


def _dashboard(name: str, *needs: PanelSource) -> Entry:
    return Entry(dashboard_named(name).title, f"/dashboard/{name}", needs)


def _work(*conditions: Is) -> tuple[PanelSource, ...]:
    return v.ALL_JOBS.only(*conditions), v.QUEUE_GROUPS.only(*conditions)


_QUEUES = (v.QUEUE_GROUPS,)
MENU = {
    "": [Entry("Pool overview", "/")],
    "Jobs": [
        Entry("Find jobs", "/jobs"),
        Entry("Why jobs wait", "/why", _QUEUES),
        Entry("Users", "/user"),
        Entry("Tasks", "/task"),
        _dashboard("workflows", *_work(Is("WorkflowSystem"))),
        _dashboard("failures"),
        _dashboard("production", *_work(Is("Type", ("production",)))),
        _dashboard("analysis", *_work(Is("Type", ("analysis",)))),
    ],
    "Operations": [
        Entry("Problems", "/problems"),
        Entry("Sites", "/site", (v.SLOTS.only(Is("Site")), *_work(Is("Site")))),
        Entry("Schedds", "/schedd", (v.SCHEDDS,)),
        _dashboard("pilots", v.SLOTS),
        _dashboard("factories", v.ENTRIES),
        _dashboard("negotiation", v.CYCLES),
        _dashboard("transfers", dashboard_named("transfers").panels[0].rows),
        _dashboard("health"),
    ],
    "Accounting": [
        Entry("Usage", "/usage"),
        _dashboard("efficiency"),
        _dashboard(
            "gpus",
            v.ALL_JOBS.only(Positive("Gpus")),
            v.SLOTS.only(Positive("TotalGpus")),
            v.REQUESTS.only(Positive("IdleGpus")),
        ),
        _dashboard("trends", dashboard_named("trends").panels[0].rows),
    ],
}
TITLES = {entry.path: entry.title for entries in MENU.values() for entry in entries}
_TYPES = {"/dashboard/production", "/dashboard/analysis"}
_OF_CMS = {
    "cms-exit-codes",
    "production-now",
    "analysis-now",
    "production-and-analysis",
    "cores-in-use-over-the-time-range",
    "cores-in-use-by-type",
}


def panels_of_absent(paths: set[str]) -> set[str]:
    """Return the names of other pages' panels that say nothing in a pool without these pages."""
    return _OF_CMS if paths >= _TYPES else set()


def absent_pages(archive: Archive) -> set[str]:
    """Return the paths of the pages that have never had anything to show. If that cannot be known, there are none."""
    entries = [entry for entries in MENU.values() for entry in entries if entry.needs]
    needs = [(entry.path, rows) for entry in entries for rows in entry.needs]
    try:
        found = archive.for_hints().run([plan_has_any(rows.kind, query_of(rows.conditions)) for _, rows in needs])
    except IncompleteError:
        return set()
    return {entry.path for entry in entries} - {path for (path, _), has in zip(needs, found, strict=True) if has}


def menu_of(
    here: Address, absent: set[str], user: str | None, led_projects: list[str], first_day: str
) -> dict[str, list[Item]]:
    """Return the menu's items by heading. An item takes no filter and no time range along."""
    start = here.with_times()

    def item(title: str, path: str) -> Item:
        address = start.to(path, since=first_day if path == "/usage" else None)
        return Item(title, address, path == here.form_action and not here.subject)

    def own(title: str, key: str, name: str) -> Item:
        return Item(
            title, start.elsewhere("").about(key, name).changed(), here.subject == key and here.one(key) == name
        )

    menu = {
        heading: [item(title, path) for title, path, _ in entries if path not in absent]
        for heading, entries in MENU.items()
    }
    menu["Jobs"][:0] = [own("My jobs", "user", user)] if user else []
    menu["Accounting"][1:1] = [own(f"Project {name}", "project", name) for name in led_projects]
    return menu
