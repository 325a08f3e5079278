"""Timelines and progress bars."""

import re

from archiver.cli.output import print_blocks
from archiver.output.html.figures import Axis, stack
from archiver.output.html.page import JINJA
from archiver.questions.blocks import Portion, Progress, Sentence, Span, Timeline, TimelineRow
from archiver.questions.formatting import Value, named
from archiver.web.address import Address


def drawn(*blocks):
    return str(JINJA.get_template("blocks.html").module.draw(blocks, Address("/")))


def progress_of(*counts):
    return Progress([Portion("done", Value(count), "succeeded") for count in counts])


def test_spans_of_all_rows_share_one_axis():
    first = TimelineRow(named("host", "a"), [Span(0, 900, "waiting"), Span(900, 1800, "failed")])
    page = drawn(Timeline([first, TimelineRow("b", [Span(1800, 3600, "running")])]))
    assert re.findall(r'<rect x="(.*?)%" width="(.*?)%"', page) == [("0.0", "25.0"), ("25.0", "25.0"), ("50.0", "50.0")]
    assert re.findall(r'<time datetime="(.*?)"', page) == ["1970-01-01T00:00:00Z", "1970-01-01T01:00:00Z"]
    assert '<a href="/host/a">' in page
    assert "style=" not in page


def test_ticks_are_round_lengths_of_time():
    assert Axis(1000, 4600).ticks == [(25, "+15 min"), (50, "+30 min"), (75, "+45 min")]


def test_a_span_without_length_shows_inside_the_axis():
    assert Axis(0, 100).place(Span(100, 100, "failed")) == (99.4, 0.6)
    assert Axis(5, 5).place(Span(5, 5, "failed")) == (0, 0.6)


def test_a_bar_is_split_by_its_counts():
    assert [(left, width) for _, left, width in stack(progress_of(1, 0, 3))] == [(0, 25), (25, 75)]
    assert stack(progress_of(999_999, 1))[1][2] == 0.6
    assert stack(progress_of(0, 0)) == []


def test_users_text_stays_text():
    page = drawn(Timeline([TimelineRow("<i>", [Span(0, 1, "held", '"><i>')], "<i>")]), Sentence("<i>", "bad"))
    assert "<i>" not in page


def test_a_terminal_shows_a_verdict_and_no_figure(capsys):
    print_blocks([Sentence("It worked.", "good"), progress_of(1), Timeline([])])
    assert capsys.readouterr().out == "It worked.\n"
