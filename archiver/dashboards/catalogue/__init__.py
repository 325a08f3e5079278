"""Every dashboard, in the order of the menu."""

from archiver.core.errors import UsageError
from archiver.core.text import suggestion
from archiver.dashboards.catalogue import history, queues, resources, transfers
from archiver.questions.report.panel import Dashboard

DASHBOARDS = (
    queues.OVERVIEW,
    queues.PRODUCTION,
    queues.ANALYSIS,
    queues.TASK_DASHBOARD,
    queues.USER_DASHBOARD,
    queues.SITE_DASHBOARD,
    queues.IDLE_DASHBOARD,
    queues.SCHEDDS_DASHBOARD,
    resources.PILOTS,
    resources.FACTORIES,
    resources.NEGOTIATION,
    history.FAILURES,
    history.EFFICIENCY,
    history.USAGE,
    history.GPUS,
    transfers.TRANSFERS,
    history.WORKFLOWS,
    history.JOBS_DASHBOARD,
    resources.TRENDS,
    resources.HEALTH,
)


def dashboard_named(name: str) -> Dashboard:
    for dashboard in DASHBOARDS:
        if name.lower() in (dashboard.name, dashboard.title.lower()):
            return dashboard
    names = [dashboard.name for dashboard in DASHBOARDS]
    guess = f"Did you mean {close}? " if (close := suggestion(name, names)) else ""
    raise UsageError(f"there is no dashboard {name!r}", f"{guess}Choose from: {', '.join(names)}.")
