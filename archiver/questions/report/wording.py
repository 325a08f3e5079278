"""The wording and the JSON of `report`."""

import re
from collections.abc import Iterator
from dataclasses import asdict
from itertools import groupby

from archiver.core.times import human_duration, iso_time
from archiver.questions.blocks import Block, Break, Heading, Sentence, Table
from archiver.questions.filters import FilterValues
from archiver.questions.formatting import joined
from archiver.questions.report.panel import Dashboard, PanelType
from archiver.questions.report.question import DashboardAnswer, PanelAnswer, ReportAnswer
from archiver.questions.wording import left_out_notes

_ISO_TIME = re.compile(r"(\d{4}-\d\d-\d\d)T(\d\d:\d\d):\d\dZ")


def report_blocks(report: ReportAnswer) -> Iterator[Block]:
    for answer in report.dashboards:
        yield Heading(f"{answer.dashboard.title}: {answer.dashboard.question}")
        yield Sentence(f"{range_in_words(answer)}. {filters_in_words(report.filters)}".strip())
        yield from left_out_notes(answer.left_out)
        for are_tiles, group in groupby(answer.panels, lambda each: each.panel.type is PanelType.TILE):
            panels = list(group)
            yield from _tiles(panels) if are_tiles else _tables(panels)


def _tiles(tiles: list[PanelAnswer]) -> Iterator[Block]:
    """Neighbouring tiles make one table."""
    yield Break()
    rows = [(tile.panel.title, tile.rows[0][0] if tile.rows else None, caption(tile)) for tile in tiles]
    trouble = {(number, 1) for number, tile in enumerate(tiles) if panel_table(tile).trouble}
    yield Table(["Figure", "Value", ""], rows, trouble=trouble)
    yield from (Sentence(f"{tile.panel.title}: {note}", "note") for tile in tiles for note in tile.notes)


def _tables(answers: list[PanelAnswer]) -> Iterator[Block]:
    for answer in answers:
        panel = answer.panel
        details = joined([panel.axis_label if panel.over_time else panel.unit, caption(answer)], "; ")
        yield Heading(f"{panel.title} [{details}]" if details and answer.rows else panel.title)
        if answer.rows:
            yield panel_table(answer)
        yield from (Sentence(note, "note") for note in (panel.help, *answer.notes) if note)


def to_the_minute(text: str) -> str:
    return f"{found[1]} {found[2]}" if (found := _ISO_TIME.fullmatch(text)) else text


def own_question(dashboard: Dashboard) -> str:
    """A dashboard's question without its advice to filter, for a page that has no filter or is filtered already."""
    return dashboard.question.partition(" Filter by")[0]


def range_in_words(answer: DashboardAnswer) -> str:
    return f"{to_the_minute(iso_time(answer.since))} to {to_the_minute(iso_time(answer.until))} UTC"


def filters_in_words(filters: FilterValues) -> str:
    parts = [f"{name} {' or '.join(values)}" for name, values in filters.items()]
    return f"Only {'; '.join(parts)}." if parts else ""


def caption(answer: PanelAnswer) -> str:
    """When the figures were read, or what one point stands for."""
    if answer.panel.window:
        return f"over {human_duration(answer.panel.window)}"
    if answer.snapshot:
        return f"at {to_the_minute(answer.snapshot)}"
    if not answer.step or not answer.rows:
        return ""
    value, step = answer.panel.values[0], {60: "minute", 3600: "hour", 86400: "day"}.get(answer.step)
    how = "mean " if answer.panel.is_mean(value) else {"avg": "mean ", "max": "highest "}.get(value.of.operation, "")
    return f"{how}per {step or human_duration(answer.step)}"


def panel_table(answer: PanelAnswer) -> Table:
    """A panel's rows, with times cut to the minute. Numbers that are names, such as exit codes, become text."""
    keys = len(answer.panel.by) if answer.panel.values and not answer.panel.over_time else 0
    rows = [
        [
            to_the_minute(str(cell)) if isinstance(cell, str) or (position < keys and cell is not None) else cell
            for position, cell in enumerate(row)
        ]
        for row in answer.rows
    ]
    trouble = {
        (number, position)
        for position, value in enumerate(answer.panel.values, keys)
        if value.trouble is not None and not answer.panel.over_time
        for number, row in enumerate(rows)
        if isinstance(cell := row[position], int | float) and cell >= value.trouble
    }
    return Table(answer.columns, rows, trouble=trouble)


def report_json(report: ReportAnswer) -> dict[str, object]:
    return {"filters": report.filters, "dashboards": list(map(_dashboard_json, report.dashboards))}


def _dashboard_json(answer: DashboardAnswer) -> dict[str, object]:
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
    times = {"since": iso_time(answer.since), "until": iso_time(answer.until)}
    return {**about, **times, "left_out": list(map(asdict, answer.left_out)), "panels": panels}
