import copy
from dataclasses import replace
from xml.etree import ElementTree

import orjson
import pytest

from archiver.cli.output import print_blocks
from archiver.dashboards.catalogue import dashboard_named
from archiver.output.html.page import JINJA, markup
from archiver.output.html.sheets import Card, Sheet
from archiver.output.spreadsheet import table_csv
from archiver.questions.blocks import Code, Facts, Heading, Sentence, Table, TableColumn, column, name_column
from archiver.questions.formatting import Phrase, Value, command, duration, joined, moment, named
from archiver.questions.measures import Unit
from archiver.questions.report.answer import PanelAnswer
from archiver.questions.report.rows import Paging
from archiver.web.address import Address

HOSTILE = '<b a="1">{{ 7 * 7 }}&amp;[red]\x1b\u202e'
SHOWN = '<b a="1">{{ 7 * 7 }}&amp;[red]\\x1b\\u202e'
BLOCKS = [
    Heading(HOSTILE),
    Sentence(Phrase(named("site", HOSTILE)), "warning"),
    Code(HOSTILE),
    Facts([("User", named("user", HOSTILE))]),
    Table("jobs", [TableColumn("user", HOSTILE, entity="user"), column("jobs")], [[HOSTILE, 1234]]),
]
SITES = Table(
    "sites",
    [name_column("site"), column("rate", Unit.SHARE), column("ran", Unit.SECONDS)],
    [["A", 0.954, 5401], ["B", 0.946, 89], ["C", 0.951, 5399], ["D", None, 5400], ["Total", 0.95, 3 * 86400]],
    sums=1,
)


link = Address("/")


def drawn(sheet):
    return ElementTree.fromstring(JINJA.get_template("tables.html").module.table(sheet, link))


def links(sheet):
    return [anchor.get("href") for anchor in drawn(sheet).iter("a")]


def test_a_page_draws_every_block_and_keeps_text_as_text():
    html = JINJA.get_template("blocks.html").module.draw(BLOCKS)
    elements = list(ElementTree.fromstring(f"<main>{html}</main>").iter())
    assert [each.tag for each in elements if each.text == SHOWN] == ["h2", "p", "pre", "dd", "th", "td"]
    assert (elements[-1].text, elements[-1].get("class")) == ("1,234", "number")


def test_a_terminal_draws_the_same_blocks(capsys):
    print_blocks(BLOCKS)
    text = capsys.readouterr().out
    assert (text.count(SHOWN), "1,234" in text) == (6, True)


@pytest.mark.parametrize(
    ("paging", "sites", "shown"),
    [
        (Paging(1), "B C A D Total", ["95%", "95%", "95%", "–", "95%"]),
        (Paging(1, descending=True), "A C B D Total", ["95%", "95%", "95%", "–", "95%"]),
        (Paging(2), "B C D A Total", ["89 s", "90 min", "1.5 h", "1.5 h", "3 d"]),
    ],
)
def test_a_page_sorts_shares_and_durations_by_value_even_where_they_look_alike(paging, sites, shown):
    rows = [["".join(cell.itertext()) for cell in row] for row in drawn(Sheet.page_of(SITES, paging)).find(".//tbody")]
    assert ([row[0] for row in rows], [row[paging.column] for row in rows]) == (sites.split(), shown)


def test_a_link_follows_the_columns_entity_and_not_its_label():
    renamed = replace(SITES, columns=[replace(SITES.columns[0], label="Standort"), *SITES.columns[1:]])
    assert links(Sheet(renamed)) == ["/site/A", "/site/B", "/site/C", "/site/D"]
    assert links(Sheet(Table("notes", [TableColumn("note", "Site")], [["A"]]))) == []


def test_a_task_that_is_named_like_a_time_keeps_its_name_and_its_link_under_any_label():
    panel = next(each for each in dashboard_named("failures").panels if each.name == "failures-by-task")
    panel = replace(panel, by=(panel.by[0]._replace(label="Aufgabe"),))
    answer = PanelAnswer(panel, ["Aufgabe", "Failed jobs", "Jobs", "Failed (%)"], [["2026-03-01T12:00:30Z", 1, 2, 50]])
    [anchor] = drawn(Card.of(answer).sheet).iter("a")
    assert (anchor.get("href"), anchor.text) == ("/task/2026-03-01T12%3A00%3A30Z", "2026-03-01T12:00:30Z")


def test_a_phrase_is_a_string_in_json_and_only_its_values_are_marked_up():
    at = "2026-03-01T12:00:30Z"
    phrase = "At " + joined([named("site", "A"), moment(None), moment(at)]) + f" A said {at}; run "
    phrase = copy.deepcopy(Phrase(phrase, command("x <y>"), " in ", duration(5400)))
    assert orjson.loads(orjson.dumps(phrase)) == f"At A, {at} A said {at}; run `x <y>` in 1.5 h"
    assert markup(phrase, link) == (
        f'At <a href="/site/A">A</a>, <time datetime="{at}">2026-03-01 12:00:30 UTC</time> A said {at}; '
        "run <code>x &lt;y&gt;</code> in 1.5 h"
    )
    assert markup(moment(at, is_bare=True)) == '<time datetime="2026-03-01T12:00Z">2026-03-01 12:00</time>'


@pytest.mark.parametrize(
    ("cells", "shown"),
    [
        ([1234, 5.0, None], ["1,234", "5", "-"]),
        ([12.34, 5, 0], ["12.3", "5.0", "0.0"]),
        ([250.4, 0.004], ["250", "0.004"]),
        ([Value(2048, Unit.MIB), Value(4.2, Unit.PERCENT), named("exit code", 8021)], ["2,048 MB", "4.2%", "8021"]),
    ],
)
def test_a_columns_numbers_line_up_and_none_is_rounded_to_nothing(cells, shown):
    assert list(map(str, column("figure").values(cells))) == shown


def test_a_download_has_a_unit_only_where_the_heading_lacks_it():
    columns = [column("ran", Unit.SECONDS), TableColumn("lag", "Lag (s)", Unit.SECONDS, is_bare=True), column("jobs")]
    assert (
        table_csv(Table("t", columns, [[5400, 5400.25, 1234], [None] * 3]))
        == "Ran,Lag (s),Jobs\n1.5 h,5400.25,1234\n,,\n"
    )
