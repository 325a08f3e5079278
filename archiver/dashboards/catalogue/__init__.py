"""Every dashboard, in the order of the menu."""

from archiver.dashboards.catalogue import history, queues, resources
from archiver.dashboards.model import Dashboard
from archiver.errors import UsageError
from archiver.text import suggestion

DASHBOARDS = (
    queues.OVERVIEW,
    queues.PRODUCTION,
    queues.ANALYSIS,
    queues.TASK,
    queues.SITE,
    queues.IDLE,
    queues.SCHEDDS,
    resources.PILOTS,
    resources.FACTORIES,
    resources.NEGOTIATION,
    history.FAILURES,
    history.EFFICIENCY,
    history.WORKFLOWS,
    history.JOBS,
    resources.HEALTH,
)


def dashboard_named(name: str) -> Dashboard:
    for dashboard in DASHBOARDS:
        if name.lower() in (dashboard.name, dashboard.title.lower()):
            return dashboard
    names = [dashboard.name for dashboard in DASHBOARDS]
    guess = f"Did you mean {close}? " if (close := suggestion(name, names)) else ""
    raise UsageError(f"there is no dashboard {name!r}", f"{guess}Choose from: {', '.join(names)}.")
