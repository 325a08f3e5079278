"""Ads with awkward values, and generated ClassAd expressions that read them."""

import random

from tests.ads import QDATE, record

LONG_TEXT = '"' + "x" * 3000 + '"'
NUMBERS = ["0", "1", "5", "-3", "2.5", "5.0", "0.0", "-0.0", "4000", "4000.0", "9007199254740993", "1e-7"]
TEXTS = ['"ann"', '"Ann"', '"ANN"', '"bob"', '""', '"5"', '"é"', '"É"', r'"a\b"', r'"say \"hi\" "', '"a*"', '"a b,c"']
OTHERS = [
    "true",
    "false",
    "undefined",
    "error",
    "{ 1,5 }",
    '{ "ann","bob" }',
    '{ 1,"ann" }',
    "[ x = 5 ]",
    "{ Owner,5 }",
]
EXPRESSIONS = [
    *('stringListMember("ann",Owner) =?= true', "MY.Level =?= undefined"),
    *("Level + 1", "Missing", "Missing + 1", "1 / 0", "TARGET.Memory > 5", "Missing ?: 5", "time() > 0"),
    *("MY.ProcId == 0 && TARGET.Arch == 1", "TARGET.Memory =?= undefined", 'strcat(Owner,"")', "CurrentTime > QDate"),
]
# Each attribute's values, of which None leaves it out.
VALUES = {
    "Owner": ['"ann"', '"Ann"', '"bob"', '"é"', '"É"'],
    "ExitCode": ["0", "0", "1", "5", "-3", "5.0", "2.5", '"5"', "Missing", None],
    "RequestMemory": ["4000", "4000.0", "5", "0", "2.5", "-3", "Level * 1000", "TARGET.Memory", '"ann"', None],
    "ExitBySignal": ["true", "false", "1", "0", "5", None],
    "JobBatchName": [*TEXTS, LONG_TEXT, "5", None, None],
    "KillSig": ["5", '"5"', '"ann"', None],
    "LastSuspensionTime": ["0", "0", "-1", str(QDATE), "5", None],
    "CompletionDate": ["0", str(QDATE + 7200), None],
    "DESIRED_Sites": ['"ann"', '"ann,bob"', '"ann, bob"', '"bob ann ann"', '""', '{ "ann","bob" }', None],
    "TransferInput": ['"ann"', '"a b,c"', None],
    "ToE": ["[ x = 5 ]", "[ X = 1; y = 2 ]", "5", None],
    "Requirements": EXPRESSIONS,
    "Level": [*NUMBERS, None, None],
    "Flavour": [*TEXTS, LONG_TEXT, None, None],
    "Wanted": ["true", "false", None],
    "Anything": [*NUMBERS, *TEXTS, *OTHERS, *EXPRESSIONS, *[None] * 10],
}
# These are in the ads of make-varied-history.
_USUAL_NAMES = ["JobStatus", "RequestCpus", "NumJobStarts", "MemoryUsage", "QDate", "RemoteWallClockTime", "Nowhere"]
_COMPARISONS = ["==", "==", "!=", "=?=", "=!=", "<", "<=", ">", ">=", "is", "ISNT"]
_TESTS = [
    *("{a}", "!{a}", "isUndefined({a})", "isError({a})", "isString({a})", "isInteger({a})", "isBoolean({a})"),
    *("{a} {op} {b}", "{a} / 2 {op} {value}", "-{a} {op} {value}", "!{a} {op} {value}", "({a} ?: 5) {op} {value}"),
    *('regexp("^a\\w",{a})', 'stringListMember("bob",{a})', "size({a}) > 3", "member({value},{a})", "{a}.x == 5"),
    *("ifThenElse({a},{b},{value})", "{a} ? {b} : {value}", 'eval("{a}") {op} {value}', "TARGET.Owner =?= {a}"),
    *("{a} {op} {value} {op} true", 'toLower({a}) =?= "ann"', "{value}"),
]


def awkward_history(count, seed, first=0, lines=()):
    chance = random.Random(seed)
    ads = ({name: chance.choice(values) for name, values in VALUES.items()} for _ in range(count))
    return "".join(record(number, *lines, **attributes) for number, attributes in enumerate(ads, first))


def expression(chance, depth=2):
    if depth and chance.random() < 0.6:
        left, right = expression(chance, depth - 1), expression(chance, depth - 1)
        return chance.choice(["{} && {}", "{} || {}", "({}) && ({})", "!({} || {})", "!({} && {})"]).format(left, right)
    name, other = (chance.choice([*VALUES, *VALUES, *_USUAL_NAMES]) for _ in range(2))
    own = [value for value in VALUES.get(name, ["1", "4", str(QDATE)]) if value and value not in EXPRESSIONS]
    value = chance.choice(own if own and chance.random() < 0.6 else [*NUMBERS, *TEXTS, *OTHERS[:4]])
    name = chance.choice([name, name, name.lower(), name.upper(), f"MY.{name}"])
    form = chance.choice(["{a} {op} {value}", "{a} {op} {value}", "{value} {op} {a}", chance.choice(_TESTS)])
    return form.format(a=name, b=other, op=chance.choice(_COMPARISONS), value=value)
