import csv
import io

import pytest

from archiver.output.spreadsheet import write_csv


@pytest.mark.parametrize(
    ("value", "cell"),
    [
        *[(text, f"'{text}") for text in ("=1+1", "+1", "-2+3", "@SUM(A1)", "  =1", "＝1")],
        ("a;=1", "a;'=1"),
        ("\t=1", "\\t=1"),
        ("a\r\n=1", "a\\r\\n=1"),
        ('a-b, "c"', 'a-b, "c"'),
        (-2.5, "-2.5"),
        (None, ""),
    ],
)
def test_text_never_becomes_a_formula(value, cell):
    output = io.StringIO()
    write_csv(["=name", "n"], [[value, 1]], output)
    assert list(csv.reader(io.StringIO(output.getvalue()))) == [["'=name", "n"], [cell, "1"]]


def test_only_our_own_heading_keeps_its_at_sign():
    output = io.StringIO()
    write_csv(["@timestamp", "@SUM(A1)"], [["@timestamp", 1]], output)
    assert output.getvalue() == "@timestamp,'@SUM(A1)\n'@timestamp,1\n"
