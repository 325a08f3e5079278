"""What the terminal, the JSON and the page say about an answer."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from archiver.dashboards.aggregations import Cell
from archiver.dashboards.answers import DashboardAnswer, PanelAnswer
from archiver.text import human_duration, iso_time

_ISO_TIME = re.compile(r"(\d{4}-\d\d-\d\d)T(\d\d:\d\d):\d\dZ")


def _minute(text: str) -> str:
    return f"{found[1]} {found[2]}" if (found := _ISO_TIME.fullmatch(text)) else text


def range_in_words(answer: DashboardAnswer) -> str:
    return f"{_minute(iso_time(answer.since))} to {_minute(iso_time(answer.until))} UTC"


def filters_in_words(filters: Mapping[str, Sequence[str]]) -> str:
    parts = [f"{name} {' or '.join(values)}" for name, values in filters.items() if values]
    return f"Only {'; '.join(parts)}." if parts else ""


def caption(answer: PanelAnswer) -> str:
    """When the figures were read, or what one point stands for."""
    if answer.snapshot:
        return f"at {_minute(answer.snapshot)}"
    if not answer.step or not answer.rows:
        return ""
    value, step = answer.panel.values[0], {60: "minute", 3600: "hour", 86400: "day"}.get(answer.step)
    how = "mean " if answer.panel.is_mean(value) else {"avg": "mean ", "max": "highest "}.get(value.of.operation, "")
    return f"{how}per {step or human_duration(answer.step)}"


def shown_rows(answer: PanelAnswer) -> list[list[Cell]]:
    """Times are cut to the minute. Numbers that are names, such as exit codes, become text."""
    keys = len(answer.panel.by) if answer.panel.values and not answer.panel.over_time else 0
    return [
        [
            _minute(str(cell)) if isinstance(cell, str) or (position < keys and cell is not None) else cell
            for position, cell in enumerate(row)
        ]
        for row in answer.rows
    ]


def as_json(answer: DashboardAnswer) -> dict[str, Any]:
    panels = [
        {
            "name": each.panel.name,
            "title": each.panel.title,
            "snapshot": each.snapshot,
            "step_seconds": each.step,
            "columns": each.columns,
            "rows": each.rows,
            "incomplete": each.incomplete,
            "ignored_filters": each.ignored_filters,
            "notes": each.notes,
        }
        for each in answer.panels
    ]
    about = {"name": answer.dashboard.name, "title": answer.dashboard.title, "question": answer.dashboard.question}
    return {**about, "since": iso_time(answer.since), "until": iso_time(answer.until), "panels": panels}
