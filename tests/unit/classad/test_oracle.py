"""Our reader against `classad2`, HTCondor's own."""

import json
import math

import classad2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from archiver.classad.expressions import evaluate
from archiver.classad.formats.long_format import parse_line_by_line, parse_long
from archiver.classad.formats.structured import parse_json_ad, parse_new_ad
from archiver.config import Config
from archiver.ingest.conversion import Converter
from benchmarks import fuzz, workload
from tests.ads import bodies

texts = st.text(st.sampled_from("ab \\\"\t;=[]{},é€#/*'nt0") | st.characters(categories=["L", "P"]), max_size=12)
numbers = st.integers(-(2**63) + 1, 2**63 - 1) | st.floats(-1e300, 1e300).map(lambda number: float(f"{number:.15g}"))
inner_texts = texts.map(lambda text: text + "x")  # the old syntax cannot spell a backslash before an inner quote's end
names = st.sampled_from(["A", "Bb", "C_1", "d"])
constants = texts | st.recursive(
    inner_texts | numbers | st.booleans(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3),
    max_leaves=6,
)


def plain(value):
    if isinstance(value, classad2.ClassAd):
        return {name: plain(value[name]) for name in value}
    return [plain(item) for item in value] if isinstance(value, list) else value


def typed(value):
    if isinstance(value, dict):
        return {name: typed(item) for name, item in value.items()}
    return [typed(item) for item in value] if isinstance(value, list) else (type(value), value)


def lower(classad):
    return typed({name.lower(): value for name, value in plain(classad).items()})


@settings(max_examples=400)
@given(st.dictionaries(names, constants, min_size=1))
def test_constants_read_as_htcondor_reads_them_in_every_form(attributes):
    classad = classad2.ClassAd(attributes)
    old = classad.printOld().rstrip("\n")
    expected = lower(classad2.parseOne(old, classad2.Parser.Old))
    assert len(expected) == len(attributes)
    assert typed(parse_long(old).values) == expected
    assert typed(parse_line_by_line(old.split("\n")).values) == expected
    assert typed(parse_new_ad(repr(classad)).values) == lower(classad2.ClassAd(repr(classad)))
    assert typed(parse_new_ad(str(classad).strip()).values) == lower(classad2.ClassAd(repr(classad)))
    from_json = parse_json_ad(classad.printJson()).values
    assert from_json == {
        name.lower(): value for name, value in plain(classad2.parseOne(old, classad2.Parser.Old)).items()
    }


fragments = st.sampled_from(
    [
        '"',
        "\\",
        "1",
        "0",
        "-",
        ".",
        "e",
        ",",
        " ",
        "[",
        "]",
        "{",
        "}",
        "true",
        "null",
        "x",
        "=",
        " = ",
        "\n",
        "\x7f",
        "\t",
        ":",
    ]
)


@settings(max_examples=600)
@given(st.lists(st.tuples(names, st.lists(fragments, max_size=5).map("".join)), min_size=1, max_size=4))
def test_the_two_readers_of_the_long_form_agree_on_any_text(assignments):
    fuzz.check_readers_agree("\n".join(f"{name} = {value}" for name, value in assignments))


def expressions(references):
    leaves = st.sampled_from(
        [*references, "0", "1", "7", "2.5", '"a,b"', '"A"', "true", "FALSE", "undefined", "Absent"]
    )
    operators = st.sampled_from(["+", "-", "*", "/", "%", "<", "==", "=?=", "=!=", "&&", "||", "?:", "is"])
    functions = st.sampled_from(
        ["int", "real", "string", "size", "isUndefined", "isError", "toUpper", "floor", "split"]
    )
    return st.recursive(
        leaves,
        lambda inner: (
            st.builds("({} {} {})".format, inner, operators, inner)
            | st.builds("{}({})".format, functions, inner)
            | st.builds("ifThenElse({}, {}, {})".format, inner, inner, inner)
            | st.builds("strcat({}, {})".format, inner, inner)
            | st.builds("({} ? {} : {})".format, inner, inner, inner)
        ),
        max_leaves=6,
    )


@settings(max_examples=500)
@given(
    expressions(["N", "my.n", "Nested.x"]),
    expressions(["n", "First", "MY.S"]),
    expressions(["FIRST", "second", "L[1]"]),
)
def test_expressions_evaluate_as_htcondor_evaluates_them(first, second, third):
    text = f'Third = {third}\nN = 12\nS = "x"\nL = {{ 1,2 }}\nNested = [ x = 3 ]\nFirst = {first}\nSecond = {second}'
    classad, ad = classad2.parseOne(text, classad2.Parser.Old), parse_long(text)
    evaluate(ad)
    assert not ad.unparsed
    for name in ("first", "second", "third"):
        value = classad.eval(name)
        known = not isinstance(value, classad2.Value) and not (isinstance(value, float) and not math.isfinite(value))
        assert typed(ad.values.get(name)) == typed(value if known else None)


def test_the_benchmark_workload_reads_as_htcondor_reads_it():
    not_determined = ("PeriodicRemove", "Requirements")
    for job in workload.jobs(60):
        classad, ad = classad2.parseOne(job.text, classad2.Parser.Old), parse_long(job.text.rstrip("\n"))
        evaluate(ad)
        expected = {name.lower(): plain(classad.eval(name)) for name in classad if name not in not_determined}
        assert typed(ad.values) == typed({k: v for k, v in expected.items() if not isinstance(v, classad2.Value)})


@settings(max_examples=1000)
@given(
    st.sampled_from(list(fuzz.ATTRIBUTES)),
    st.text(max_size=12) | st.lists(fragments | st.sampled_from(["\r", "9" * 20, "\x85"]), max_size=6).map("".join),
)
def test_the_two_readers_agree_whatever_one_value_is(name, value):
    fuzz.check_readers_agree(fuzz.long_text(fuzz.ATTRIBUTES | {name: value}))


@pytest.mark.parametrize("seed", range(len(fuzz.seeds())))
def test_the_fuzzers_seeds_are_jobs_and_pass_its_checks(seed):
    text = fuzz.seeds()[seed]
    assert bodies(text)
    fuzz.check_documents(Converter(Config()), text.encode())


@settings(max_examples=300)
@given(st.dictionaries(names, constants | st.none() | st.sampled_from(["/Expr(A + 1)/", "/Expr(", "\0\r"]), min_size=1))
def test_json_reads_the_same_whole_and_beside_a_bad_line(attributes):
    text = json.dumps(attributes, indent=2)
    whole, damaged = parse_json_ad(text), parse_json_ad(text.replace("\n", "\n  oops\n", 1))
    assert (len(whole.unparsed), len(damaged.unparsed)) == (0, 1)
    assert (typed(whole.values), whole.expressions.keys()) == (typed(damaged.values), damaged.expressions.keys())
