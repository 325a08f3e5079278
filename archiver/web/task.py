"""The page of one task."""

from archiver.web.dashboards import subject_page
from archiver.web.sections import WebPage
from archiver.web.visit import Visit


def task_page(visit: Visit, name: str | None = None) -> WebPage:
    return subject_page(visit, "task", name)
