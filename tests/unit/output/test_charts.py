"""The data of charts, and the lines that show a tile's trend."""

import json
from dataclasses import replace

import pytest

from archiver.core.times import HOUR, TimeRange, iso_time
from archiver.dashboards.catalogue.vocabulary import ALL_JOBS
from archiver.output.html.charts import Sparkline, chart_json
from archiver.questions.measures import JOBS, measure, percentile
from archiver.questions.report.answer import PanelAnswer
from archiver.questions.report.panel import Panel, PanelType
from archiver.questions.report.sparklines import chart_of_tile

START = 1_772_409_600
COUNT = Panel(PanelType.TILE, "Jobs", ALL_JOBS, (JOBS,))
MEAN = replace(COUNT, values=(measure("Hours", "avg", "WallClockHr"),))
LATEST_END = replace(COUNT, values=(measure("Ended", "max", "@timestamp"),))
MEDIAN = replace(COUNT, values=(percentile("Hours", "WallClockHr", 50),))


def hourly(tile, figures, cut=0, **fields):
    """Return a chart with a figure for each hour. Its time range lacks `cut` seconds at both ends."""
    rows = [[iso_time(START + hour * HOUR), figure] for hour, figure in enumerate(figures)]
    times = TimeRange(START + cut, START + len(figures) * HOUR - cut)
    return PanelAnswer(chart_of_tile(tile), ["Time", "Jobs"], rows, step=HOUR, times=times, **fields)


def test_a_chart_is_no_wider_than_its_time_range():
    chart = json.loads(chart_json(hourly(COUNT, [1, 2, 3], cut=600, incomplete=[iso_time(START + HOUR)]), ["#000"]))
    assert [edge / 1000 - START for edge in chart["edges"]] == [600, 3600, 7200, 10200]
    assert chart["incomplete"] == [1]


def test_a_sparkline_rises_from_zero_and_has_gaps_where_figures_are_unknown():
    drawing = Sparkline.of(hourly(MEAN, [1, 2, None, 4, None], incomplete=[iso_time(START + HOUR)]))
    assert (drawing.line, drawing.incomplete) == ("M10,75L30,50h0M70,0h0", "M20,0H40V100H20Z")
    assert drawing.label.startswith("Trend of “Jobs” over 5 h: from 1 to 4, lowest 1, highest 4. Grey marks")


def test_a_count_has_no_point_for_a_part_of_an_hour_but_a_mean_has():
    labels = [Sparkline.of(hourly(tile, [1, 8, 9, 2], cut=1800)).label for tile in (COUNT, MEAN)]
    assert labels == [
        "Trend of “Jobs” over 3 h, per hour: from 8 to 9, lowest 8, highest 9.",
        "Trend of “Jobs” over 3 h: from 1 to 2, lowest 1, highest 9.",
    ]


def test_zeros_lie_on_the_ground_and_one_figure_is_no_trend():
    assert Sparkline.of(hourly(COUNT, [0, 0])).line == "M25,100L75,100h0"
    assert Sparkline.of(hourly(MEAN, [None, 3])) is None


@pytest.mark.parametrize("tile", [LATEST_END, MEDIAN, replace(COUNT, window=HOUR)])
def test_a_time_a_median_and_a_figure_with_its_own_range_have_no_trend(tile):
    assert chart_of_tile(tile) is None
