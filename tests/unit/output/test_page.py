from xml.etree import ElementTree

import pytest

from archiver.cli.output import print_blocks
from archiver.dashboards.catalogue import dashboard_named
from archiver.output.html.markup import Marker
from archiver.output.html.page import JINJA
from archiver.output.html.sheets import Sheet
from archiver.questions.blocks import Code, Facts, Heading, Sentence, Table
from archiver.questions.report.question import PanelAnswer

HOSTILE = '<b a="1">{{ 7 * 7 }}&amp;[red]\x1b\u202e'
SHOWN = '<b a="1">{{ 7 * 7 }}&amp;[red]\\x1b\\u202e'
BLOCKS = [
    Heading(HOSTILE),
    Sentence(HOSTILE, "warning"),
    Code(HOSTILE),
    Facts([("User", HOSTILE)]),
    Table([HOSTILE, "Jobs"], [[HOSTILE, 1234]]),
]


def test_a_page_draws_every_block_and_keeps_text_as_text():
    html = JINJA.get_template("blocks.html").module.draw(BLOCKS)
    elements = list(ElementTree.fromstring(f"<main>{html}</main>").iter())
    assert [each.tag for each in elements if each.text == SHOWN] == ["h2", "p", "pre", "dd", "th", "td"]
    assert (elements[-1].text, elements[-1].get("class")) == ("1,234", "number")


@pytest.mark.parametrize(
    ("text", "moments"),
    [
        ("2026-03-01 12:00", ["2026-03-01T12:00Z"]),
        ("at 2026-03-01 12:00", ["2026-03-01T12:00Z"]),
        ("It ended at 2026-03-01T12:00:30Z.", ["2026-03-01T12:00:30Z"]),
        ("The token expired at 2026-03-01 12:00 CET", []),
        ("No such file: 2026-13-45T25:00:00Z", []),
    ],
)
def test_only_a_real_time_in_utc_can_become_local(text, moments):
    assert [each.get("datetime") for each in ElementTree.fromstring(f"<p>{Marker().text(text)}</p>")] == moments


def test_a_task_that_is_named_like_a_time_keeps_its_name():
    panel = next(each for each in dashboard_named("failures").panels if each.name == "failures-by-task")
    answer = PanelAnswer(panel, ["Task", "Failed jobs", "Jobs", "Failed (%)"], [["2026-03-01T12:00:30Z", 1, 2, 50]])
    marker = Marker(lambda kind, name: f"/{kind}/{name}")
    html = JINJA.get_template("blocks.html").module.table(Sheet.of_panel(answer), marker)
    assert '<a href="/task/2026-03-01T12:00:30Z">2026-03-01T12:00:30Z</a>' in html


def test_a_terminal_draws_the_same_blocks(capsys):
    print_blocks(BLOCKS)
    text = capsys.readouterr().out
    assert (text.count(SHOWN), "1,234" in text) == (6, True)
