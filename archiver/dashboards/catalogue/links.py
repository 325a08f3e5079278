"""The site's own links from a site, task or schedd, as panels for the saved dashboards."""

from archiver.config.settings import LinkSettings
from archiver.dashboards.catalogue import vocabulary as v
from archiver.questions.report.panel import Dashboard, Panel

# By dashboard: the key under `[links]`, and the rows that name what the links are from.
_LINKED = {
    "site": ("site", v.SITE_DEMAND, v.SITE, v.RUNNING_JOBS),
    "task": ("task", v.QUEUE_GROUPS, v.TASK, v.QUEUED),
    "schedds": ("schedd", v.SCHEDDS, v.SCHEDD, v.highest("Running", "TotalRunningJobs")),
}


def link_panels(dashboard: Dashboard, settings: LinkSettings) -> list[Panel]:
    """Return a table for each link, whose names lead there."""
    if dashboard.name not in _LINKED:
        return []
    key, rows, column, value = _LINKED[dashboard.name]
    links = dict(settings)[key]
    width = v.FULL // min(len(links) or 1, 4)
    return [
        v.table(label, rows, [column], value, link=url, given_name=f"link-{key}-{number}", size=200, width=width)
        for number, (label, url) in enumerate(links.items(), 1)
    ]
