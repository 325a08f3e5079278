"""Python before 3.11.5, as in Debian 12, matches `(?:...)*+` wrongly. It matches `(?>...)*+` rightly."""

import pkgutil
import re
from importlib import import_module
from re import _parser as parser

import archiver

_ALWAYS_RIGHT = {"ANY", "ATOMIC_GROUP", "IN", "LITERAL", "NOT_LITERAL"}


def repeats_a_plain_group(part):
    if isinstance(part, tuple) and part and part[0] is parser.POSSESSIVE_REPEAT:
        (operation, _), *more = part[1][2]
        if more or str(operation) not in _ALWAYS_RIGHT:
            return True
    return isinstance(part, tuple | list | parser.SubPattern) and any(map(repeats_a_plain_group, part))


def is_faulty(pattern):
    return repeats_a_plain_group(parser.parse(pattern.pattern, pattern.flags))


def patterns_in(value):
    if isinstance(value, re.Pattern):
        yield value
    elif type(value) in (dict, list, tuple):
        for item in [*value, *value.values()] if type(value) is dict else value:
            yield from patterns_in(item)


def test_no_pattern_repeats_a_plain_group_possessively():
    names = [module.name for module in pkgutil.walk_packages(archiver.__path__, "archiver.")]
    modules = [import_module(name) for name in names if not name.endswith("__main__")]
    values = [value for module in modules for name, value in vars(module).items() if not name.startswith("__")]
    patterns = set(patterns_in(values))
    assert len(patterns) > 100
    assert [pattern.pattern for pattern in patterns if is_faulty(pattern)] == []
    assert [is_faulty(re.compile(text)) for text in ("x|(a(?:bc)*+)", "(?>bc)*+", "[bc]++")] == [True, False, False]
