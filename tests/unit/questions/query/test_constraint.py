import random

import classad2
import pytest

from archiver.classad.syntax import ExpressionError, tokenise
from archiver.core.errors import UsageError
from archiver.questions.query.constraint import FUNCTIONS, Constraint


@pytest.mark.parametrize(
    ("text", "position", "words"),
    [
        ("ExitCode = 0", 10, "written =="),
        ("ExitCode != 0 &&", 17, "it ends"),
        ("ExitCode != 0 and Owner", 15, "but found and"),
        ('Owner == "ann', 10, "not closed"),
        ("(A > 1", 7, "or )"),
        ("A > 1); B = (2", 6, "but found )"),
        ("RequestMemory > 4GB", 17, "but found 4GB"),
        ("size(A B)", 8, "but found B"),
        ("", 1, "it ends"),
        ("(" * 5000, 102, "nested"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_expression_gets_its_position(text, position, words):
    with pytest.raises(UsageError, match=rf"at character {position}\b") as raised:
        Constraint(text)
    assert words in raised.value.problem


def test_the_grammar_refuses_nothing_that_classad2_parses():
    chance, parsed = random.Random(1), 0
    words = ["A", "A", "1", "2.5", '"s"', "true", "f (", "&&", "==", "is", "x =", *"()[]{}?:.,;-!<"]
    for _ in range(8000):
        text = " ".join(chance.choices(words, k=chance.randint(1, 6)))
        try:
            is_whole = len(classad2.ClassAd(f"[x = {{({text})}}; y = 1]")) == 2
        except classad2.ClassAdException:
            continue
        if is_whole and text.count("(") == text.count(")") and text.find("(") <= text.find(")"):
            parsed += 1
            try:
                tokenise(text)
            except ExpressionError:
                pytest.fail(text)
    assert parsed > 300


def test_names_are_found_without_members_and_functions():
    constraint = Constraint("MY.A > TARGET.B && ToE.How == \"C\" && size('d e') && [x = F].x && CurrentTime")
    assert (list(constraint.names), list(constraint.functions)) == (["a", "toe", "d e", "f"], ["size"])
    assert set(constraint.functions) <= set(FUNCTIONS)


@pytest.mark.parametrize(
    ("first", "last", "expected"),
    [("false", "true", True), ("undefined", "true", True), ("error", "true", False), ("true", "error", True)],
)
def test_a_long_chain_is_still_read_from_left_to_right(first, last, expected):
    assert Constraint(" || ".join([first, *["false"] * 2000, last])).accepts({}) is expected


@pytest.mark.parametrize("around", ["ifThenElse({}, true, time() < 0)", "({}) =?= true", "!(!({}))", "({}) ? 1 : 0"])
def test_a_long_chain_works_inside_any_brackets(around):
    constraint = Constraint(around.format(" || ".join(f"Level == {number}" for number in range(500))))
    assert [constraint.accepts({"level": level}) for level in (0, 499, 500)] == [True, True, False]


def test_a_constraint_that_cannot_be_evaluated_is_refused_and_not_taken_for_false():
    long_sum = " + ".join(["Level"] * 1500)
    with pytest.raises(UsageError, match="cannot evaluate --constraint"):
        Constraint(f"{long_sum} > 0")
    guarded = Constraint(f"Level =!= undefined && {long_sum} > 0")
    with pytest.raises(UsageError, match="cannot evaluate --constraint"):
        guarded.accepts({"level": 1})


def test_a_constraint_that_is_too_long_is_not_called_a_syntax_error():
    with pytest.raises(UsageError, match="is too long: it has more than 5,000 tokens"):
        Constraint(" || ".join(["Level == 1"] * 1251))


@pytest.mark.parametrize(("text", "value"), [("x[1] > 9e18", [1, 2**63]), ("x.a[0] > 9e18", {"a": [2**64 - 1]})])
def test_an_integer_too_large_for_htcondor_is_read_at_any_depth(text, value):
    assert Constraint(text).accepts({"x": value})


def test_a_record_that_htcondor_cannot_hold_is_counted_and_does_not_fail_the_query():
    constraint = Constraint("x.a == 1")
    assert [constraint.accepts({"x": value}) for value in ({"a\0": 1}, {"a": 1})] == [False, True]
    assert constraint.unsafe_records == 1
