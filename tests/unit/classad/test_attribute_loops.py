"""The loops give the same documents compiled as they do in plain Python."""

import runpy

import pytest

from archiver.classad import attribute_loops, secrets
from archiver.classad.formats import structured
from archiver.records import custom, validation
from archiver.records.jobs import normalise
from benchmarks import varied
from tests.ads import bodies, body, record
from tests.lab.support import CHECKOUT

ODD_LINES = ["Big = 9007199254740992", "Low = -9007199254740992", "Exact = 9007199254740991", "Flags = { true }"]
ODD_LINES += [f'Long = "{"x" * 1025}"', f'Short = "{"x" * 1024}"', 'Mixed = { 1, "a" }', "Inner = [ a = 1 ]"]


@pytest.fixture
def use_plain_python(monkeypatch):
    def switch():
        plain = runpy.run_path(CHECKOUT / "archiver/classad/attribute_loops.py")
        for module in (custom, structured, normalise, secrets, validation):
            names = [name for name, value in vars(module).items() if is_loop(value)]
            assert names
            for name in names:
                monkeypatch.setattr(module, name, plain[name])

    return switch


def is_loop(value):
    return getattr(value, "__module__", None) == attribute_loops.__name__


@pytest.mark.skipif(attribute_loops.__file__.endswith(".py"), reason="it was not compiled")
@pytest.mark.parametrize("options", [{}, {"json": True}], ids=["long", "json"])
def test_compiling_changes_no_document(use_plain_python, options):
    inputs = [varied.history_text(100, **options), record(1, *ODD_LINES, RequestMemory=-1, ImageSize=2**63)]
    compiled = [without_time(found) for text in inputs for found in bodies(text)]
    use_plain_python()
    assert len(compiled) == 101
    # `repr` tells 1 from 1.0 and from true.
    assert repr([without_time(found) for text in inputs for found in bodies(text)]) == repr(compiled)


def without_time(document):
    return document | {"archived": document.get("archived", {}) | {"at": 0}}


def test_only_values_that_a_search_cannot_see_exactly_are_named():
    assert custom.unsearchable_names(body(*ODD_LINES)) == {"big", "low", "flags", "long", "mixed", "inner"}
