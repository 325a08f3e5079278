"""Constraints that keep a daemon from following the references between an ad's attributes without end.

A user can submit `A1 = A0 + A0`, `A2 = A1 + A1` and so on. A daemon needs 2^40 steps to evaluate `A40`, and as many to
project `A40`, because a projection also sends every referenced attribute. Two things are always safe: `unparse`,
which gives an attribute's text, and asking for a whole ad.

These constraints are in the old ClassAd syntax, in which the bindings read the constraint of a query.
"""

from collections.abc import Iterable

from archiver.classad.values import quote_name

# Levels of references. The default RequestMemory has 2, which is quick to check. CMS's and HTCondor-CE's have 4.
_USUAL_DEPTH, MAX_DEPTH = 2, 6
_MAX_LEVEL_CHARACTERS = 4000  # of the `unparse` calls for one level, which is about 150 references

_STRING = r"\x22(?:[^\x22\\]++|\\.)*+\x22"
_NUMBER = r"\d++(?:\.\d++)?+(?:e[+-]\d++)?+"
_KEYWORDS = ("true", "false", "undefined", "error", "is", "isnt")
_NOT_A_REFERENCE = (
    r"[^\w\x22\x27.\[]++",  # spaces, operators and brackets
    _STRING,
    _NUMBER,
    r"\w++ ?\(",  # a function's name
    r"(?<=[\w)}])\[",  # a subscript
    rf"(?:{'|'.join(_KEYWORDS)})\b",
    r"(?:my|target)\.",
)
# Captures the next reference. The capture is empty at a nested ad, a quoted name, or a name for a whole ad.
_NEXT_REFERENCE = (
    rf"\G(?:{'|'.join(_NOT_A_REFERENCE)})*+(?|((?!(?:self|parent|root|toplevel|my|target)\b)[a-z_]\w*+)|().+)"
)
# An attribute with one of these names would be taken for the keyword or the scope.
_RESERVED = ",".join(f"unparse('{name}')" for name in (*_KEYWORDS, "my", "target"))


def safe_to_project(attributes: Iterable[str]) -> str:
    """Return a constraint that is true if these attributes have few and shallow references, and otherwise false.

    The daemon reads the attributes' text, then the text of the attributes named there, and so on. It evaluates nothing.
    """
    calls = ",".join(f"unparse({quote_name(name)})" for name in attributes)
    text = f'join(" ",{calls},"")'
    is_shallow = f"{_ends_within(text, _USUAL_DEPTH)} || {_ends_within(text, MAX_DEPTH)}"
    return f'(eval("strcat({_RESERVED})") =?= "" && ({is_shallow}))'


def _ends_within(text: str, depth: int) -> str:
    for _ in range(depth):
        # A level that is too long loses its closing bracket, and so becomes an error, as an empty `unparse()` does.
        text = f'eval(substr(strcat("strcat(", {_unparse_calls(text)}, "0)"), 0, {_MAX_LEVEL_CHARACTERS}))'
    return f'{_unparse_calls(text)} =?= ""'


def _unparse_calls(text: str) -> str:
    r"""Return an expression that turns the text `A + B` into `unparse(A)," ",unparse(B)," ",`."""
    return rf'regexps("{_NEXT_REFERENCE}", {text}, "unparse(\1),\" \",", "gis")'


def number(attribute: str) -> str:
    """Return an expression for the attribute's value if that is written as a number, and else for `error`."""
    return f"real(unparse({attribute}))"


def is_true(attribute: str) -> str:
    return f'(unparse({attribute}) == "true")'


def string(attribute: str) -> str:
    """Return an expression for the attribute's value if that is written as a string, and else for ""."""
    return rf'ifThenElse(regexp("^{_STRING}$", unparse({attribute})), {attribute}, "")'


def are_whole_numbers(*attributes: str) -> str:
    """Return a constraint that is true if all the attributes are written in digits, and so are safe to project."""
    calls = ",".join(f"unparse({name})" for name in attributes)
    return f'regexp("^[0-9]+$", strcat({calls}))'
