"""The compiled reader of the long form: against the Python one, and under gcc's sanitizers."""

import os
import random
import shutil
import subprocess
import sys
import sysconfig

import pytest

from archiver.classad.formats import long_format
from benchmarks import fuzz, varied
from tests.ads import bodies
from tests.lab.support import CHECKOUT
from tests.unit.classad import fuzz_compiled

pytestmark = pytest.mark.skipif(not (long_format.read_regular or os.environ.get("CI")), reason="it was not compiled")
EDGES = ["0", "-0", "-0.0", "007", "-1", "9" * 18, "9" * 19, "1.", ".5", "1.5E+03", "1.5e-99", "1.0E+999", "1e5", '""']
EDGES += ['"', '"a\\"', '"a\\" b"', '"C:\\dir"', '"é" ', "TRUE", "false", "undefined", "", '"a" + "b"']
EDGES += ["[ ]", "[ a = 1 ]", "[ a = 1; ]", '[ Token = "x"; Tokens = 2; b = -1.5 ]', '[ a = "x; b = 1"; A = " ]" ]']
EDGES += ['[ a = "\\t"; b = "\t" ]', "[ 1a = 1 ]", "[ a = 1; a = true; c = undefined ]", "[ a = [ b = 1 ] ]", '"\\""']
LINES = [f"Edge{number} = {value}" for number, value in enumerate(EDGES)] + fuzz.long_text(fuzz.ATTRIBUTES).split("\n")


def read(text):
    return long_format.read_regular(text, str.isupper)


def test_it_reads_constants_itself_and_leaves_the_rest_as_text():
    text = 'A = 1\nB.c = -2.5E+01\nOwner = "zoë"\nD = true\nE = A + 1'
    assert read(text) == ({"a": 1, "b.c": -25, "owner": "zoë", "d": True, "e": "A + 1"}, ["e"])
    assert read('A = "a \\"b\\""\nB = [ c = "x"; D = "y"; E = 1 ]') == ({"a": 'a "b"', "b": {"c": "x", "E": 1}}, [])
    assert [read(f"A = 1\n{line}") for line in ("a = 2", "", "B=2", "# note")] == [None] * 4


def test_names_that_share_a_slot_or_are_too_long_for_one_keep_their_own_values():
    names = [f"Name{'x' * (number % 70)}{number}" for number in range(20_000)]  # more than there are slots
    text = "\n".join(f"{name} = {number}" for number, name in enumerate(names))
    for _ in range(2):
        assert read(text) == ({name.lower(): number for number, name in enumerate(names)}, [])
    assert [read("a-b = 1") for _ in range(2)] == [None, None]


def test_both_readers_agree_on_damaged_ads():
    chance = random.Random(1)
    for _ in range(5000):
        fuzz.check_readers_agree(fuzz_compiled.damaged(LINES, chance).replace("\ud800", "\ufffd"))


def test_both_readers_give_the_same_documents(monkeypatch):
    history = varied.history_text(200)
    compiled = bodies(history)
    monkeypatch.setattr(long_format, "read_regular", None)
    assert len(compiled) == 200
    assert bodies(history) == compiled


@pytest.mark.slow
def test_damaged_ads_trip_no_sanitizer(tmp_path):
    """`TEST_FUZZ_CASES` and `TEST_SEED` make it try more ads, and others."""

    def run(*command, **options):
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False, **options)
        assert result.returncode == 0, result.stderr[-3000:]
        return result.stdout.strip()

    if not shutil.which("gcc") or "/" not in (runtime := run("gcc", "-print-file-name=libasan.so")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("gcc with its address sanitizer is not installed")
    for source in (CHECKOUT / "archiver/classad/formats/_long_reader.pyx", fuzz_compiled.__file__):
        shutil.copy(source, tmp_path)
    run(sys.executable, "-m", "cython", "_long_reader.pyx")
    flags = ["-shared", "-fPIC", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    run("gcc", *flags, f"-I{sysconfig.get_path('include')}", "_long_reader.c", "-o", "_long_reader.so")
    # With Python's own allocator, a read past the end of a short string would stay unseen.
    env = os.environ | {"LD_PRELOAD": runtime, "PYTHONMALLOC": "malloc", "ASAN_OPTIONS": "detect_leaks=0"}
    count, seed = os.environ.get("TEST_FUZZ_CASES", "30000"), os.environ.get("TEST_SEED", "1")
    regular = run(sys.executable, "fuzz_compiled.py", count, seed, input="\n".join(LINES), env=env)
    assert 0.2 < int(regular) / int(count) < 0.9
