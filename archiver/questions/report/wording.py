"""The wording and the JSON of `report`."""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import cycle, groupby

from archiver.core.times import epoch_seconds, human_duration, iso_time
from archiver.questions.blocks import Block, Break, Heading, Sentence, Table, TableColumn, column
from archiver.questions.formatting import ENTITY_OF_FIELD, Phrase, joined, moment
from archiver.questions.measures import Unit
from archiver.questions.problems.wording import brief_blocks, heading_json
from archiver.questions.report.answer import PanelAnswer
from archiver.questions.report.job_counts import jobs_counted
from archiver.questions.report.panel import PanelType, in_a_sentence
from archiver.questions.report.question import DashboardAnswer, ReportAnswer
from archiver.questions.wording import filters_in_words, left_out_notes

_TIME = TableColumn("time", "Time", Unit.TIME, is_bare=True)
_TILE_COLUMNS = (column("figure"), column("value"), TableColumn("scale", ""), TableColumn("caption", ""))


def report_blocks(report: ReportAnswer) -> Iterator[Block]:
    for answer in report.dashboards:
        yield Heading(f"{answer.dashboard.title}: {answer.dashboard.description}")
        yield Sentence(f"{range_in_words(answer)}. {filters_in_words(report.filters)}".strip())
        if problems := report.problems.get(answer.dashboard.name):
            yield from brief_blocks(problems)
        yield from dashboard_notes(answer)
        for are_tiles, group in groupby(answer.panels, lambda shown: shown.panel.type is PanelType.TILE):
            panels = list(group)
            yield from _tiles(panels) if are_tiles else _tables(panels)


def dashboard_notes(answer: DashboardAnswer) -> list[Sentence]:
    """Say what the dashboard's totals lack or leave out."""
    return [*answer.caveats, *left_out_notes(answer.left_out)]


def _tiles(tiles: list[PanelAnswer]) -> Iterator[Block]:
    """Word neighbouring tiles as one table."""
    yield Break()
    rows = [
        (tile.panel.title, panel_table(tile).by_column[0][0] if tile.rows else None, scale(tile), caption(tile))
        for tile in tiles
    ]
    yield Table("tiles", _TILE_COLUMNS, rows)
    yield from (Sentence(f"{tile.panel.title}: {note}", "note") for tile in tiles for note in tile.notes)
    yield from (Sentence(text, "note") for text in dict.fromkeys(tile.panel.help for tile in tiles) if text)


def scale(tile: PanelAnswer) -> str:
    """Say what a tile's figure is a part of, as in "of 202 cores"."""
    wholes = list(zip(tile.panel.values, panel_table(tile).by_column, strict=True))[1:]
    return "".join(f"of {cells[0]} {in_a_sentence(whole.label)}" for whole, cells in wholes if cells and cells[0].raw)


def _tables(answers: list[PanelAnswer]) -> Iterator[Block]:
    for answer in answers:
        panel = answer.panel
        details = joined([panel.axis_label if panel.over_time else panel.unit, caption(answer)], "; ")
        yield Heading(f"{panel.title} [{details}]" if details and answer.rows else panel.title)
        if answer.rows:
            yield panel_table(answer)
        yield from (Sentence(note, "note") for note in answer.all_notes)


def range_in_words(answer: DashboardAnswer) -> str:
    since, until = (moment(iso_time(end), is_bare=True) for end in (answer.since, answer.until))
    return f"{since} to {until} UTC"


def caption(answer: PanelAnswer) -> str:
    """Say when the figures were read, or what one point stands for."""
    if answer.panel.window:
        return f"over {human_duration(answer.panel.window)}"
    if answer.snapshot:
        return Phrase("at ", moment(answer.snapshot, is_bare=True))
    if not answer.step or not answer.rows:
        return ""
    if answer.period:
        return f"per {answer.period.name} in {answer.period.zone}"
    value, step = answer.panel.values[0], {60: "minute", 3600: "hour", 86400: "day"}.get(answer.step)
    how = "mean " if answer.panel.is_mean(value) else {"avg": "mean ", "max": "highest "}.get(value.of.operation, "")
    return f"{how}per {step or human_duration(answer.step)}"


def panel_table(answer: PanelAnswer) -> Table:
    """Return a panel's rows as a table. A panel's labels give its units."""
    panel = answer.panel
    if panel.over_time:
        units = [value.unit for value in panel.values]
        series = zip(answer.columns[1:], cycle(units))
        columns = [TableColumn(name, name, unit, is_bare=True) for name, unit in series]
        if not (period := answer.period):
            return Table(panel.name, [_TIME, *columns], answer.rows)
        rows = [[period.label(epoch_seconds(str(start)) or 1), *cells] for start, *cells in answer.rows]
        return Table(panel.name, [column(period.name), *columns], rows)
    has_lists = answer.can_list_jobs and not answer.ignored_filters
    columns = [
        *([_TIME] if panel.type is PanelType.LIST else []),
        *(TableColumn(by.key, by.label, by.unit, ENTITY_OF_FIELD.get(by.field), is_bare=True) for by in panel.by),
        *(
            TableColumn(
                of.key,
                of.label,
                of.unit,
                is_bare=True,
                trouble=of.trouble,
                jobs=jobs_counted(panel, of) if has_lists else None,
            )
            for of in panel.values
        ),
    ]
    return Table(panel.name, columns, answer.rows, sums=max(len(answer.rows) - panel.size, 0))


def report_json(report: ReportAnswer) -> dict[str, object]:
    dashboards = []
    for answer in report.dashboards:
        heading = report.problems.get(answer.dashboard.name)
        dashboards.append({**_dashboard_json(answer), "problems": heading_json(heading) if heading else None})
    return {"filters": report.filters, "dashboards": dashboards}


def _dashboard_json(answer: DashboardAnswer) -> dict[str, object]:
    panels = [
        {
            "name": shown.panel.name,
            "title": shown.panel.title,
            "snapshot": shown.snapshot,
            "step_seconds": shown.step,
            **({"period": shown.period.name, "time_zone": shown.period.zone} if shown.period else {}),
            "columns": shown.columns,
            "rows": shown.rows,
            "incomplete": shown.incomplete,
            "ignored_filters": shown.ignored_filters,
            "notes": shown.notes,
        }
        for shown in answer.panels
    ]
    about = {"name": answer.dashboard.name, "title": answer.dashboard.title, "question": answer.dashboard.description}
    times = {"since": iso_time(answer.since), "until": iso_time(answer.until)}
    lacking = {"left_out": list(map(asdict, answer.left_out)), "notes": [caveat.text for caveat in answer.caveats]}
    return {**about, **times, **lacking, "panels": panels}
