"""A torn record costs the job after it nothing."""

import gzip
import inspect
import io
import re

import pytest

from archiver.classad.formats import torn as torn_module
from archiver.classad.formats.framing import read_raw_ads
from archiver.classad.reading import parse
from tests.ads import END, QDATE, ad, bodies, convert, job_id, record

ORDERS = {
    "as typed": lambda lines: lines,
    "alphabetical": sorted,
    "by length": lambda lines: sorted(lines, key=lambda line: (len(name := line.split()[0]), name.lower())),
}
TORN = (
    'AccountingGroup = "cms.mallory"',
    'Args = "a = 1"',
    'CRAB_UserHN = "mallory"',
    'Environment = "KEY=hunter22"',
    "Own = [ Who = 1; When = 2 ]",
    "RequestCpus = 8",
)
INTACT = ("ActivationDuration = 12", 'Args = "x"', 'Cmd = "/bin/zoë"', "Mine = A + 1", "RequestCpus = 2")


def text_of(number, lines, order, **attributes):
    return "".join(ORDERS[order](ad(number, *lines, **attributes).splitlines(keepends=True))).encode()


def append(file, text, number, *, offsets=True):
    """As the schedd does: the offset is where the file's last line starts, or -1 in a file of under 200 bytes."""
    offset = (-1 if 0 < len(file) <= 200 else file.rfind(b"\n", 0, -1) + 1) if offsets else 0
    return (
        file + text + b'*** Offset = %d ClusterId = %d ProcId = 0 Owner = "a" CompletionDate = 5\n' % (offset, number)
    )


def torn_file(order, cut, *, offsets=True, first=False, last=False):
    file = b"" if first else append(b"", text_of(1, INTACT[1:], order), 1)
    file += append(file, text_of(2, TORN, order, Owner='"mallory"'), 2, offsets=offsets)[len(file) :][:cut]
    file = append(file, text_of(3, INTACT, order), 3, offsets=offsets)
    return file if last else append(file, text_of(4, INTACT[1:], order), 4, offsets=offsets)


def by_id(converted):
    return {document.key.id: document.body for document in converted.documents}


SIZE = len(text_of(2, TORN, "as typed", Owner='"mallory"'))
(EXPECTED,) = bodies(record(3, *INTACT))


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("alone", [False, True])
def test_a_cut_anywhere_leaves_the_next_job_as_it_was_and_is_reported(order, alone):
    for cut in range(1, SIZE + 3):
        converted = convert(torn_file(order, cut, first=alone, last=alone))
        assert by_id(converted).get(job_id(3)) == EXPECTED, cut
        assert (len(converted.documents), len(converted.refused)) == (1 if alone else 3, 1), cut
        torn_part, reason = converted.refused[0]
        assert (torn_part.key.id, reason.startswith("a torn record")) == ("", True)
        assert not re.search("hunter22|mallory", str(torn_part))


@pytest.mark.parametrize("order", ORDERS)
def test_a_cut_in_the_first_line_after_the_first_of_only_two_records(order):
    for cut in range(1, text_of(2, TORN, order, Owner='"mallory"').index(b"\n") + 1):
        converted = convert(torn_file(order, cut, last=True))
        assert (by_id(converted)[job_id(3)], len(converted.refused)) == (EXPECTED, 1), cut


@pytest.mark.parametrize("order", ORDERS)
def test_without_offsets_the_names_show_the_cut(order):
    text = text_of(2, TORN, order, Owner='"mallory"')
    for cut in range(text.index(b"\n", text.index(b"Args")) + 1, SIZE + 1, 2):
        converted = convert(torn_file(order, cut, offsets=False))
        assert (by_id(converted).get(job_id(3)), len(converted.refused)) == (EXPECTED, 1), cut


@pytest.mark.parametrize("order", ORDERS)
def test_a_cut_in_the_banner_costs_neither_job(order):
    (whole,) = bodies(record(2, *TORN, Owner='"mallory"'))
    for cut in range(SIZE + 3, SIZE + 73):
        converted = convert(torn_file(order, cut), archiving=False)
        assert (by_id(converted)[job_id(2)], by_id(converted)[job_id(3)], converted.refused) == (whole, EXPECTED, [])


@pytest.mark.parametrize(
    "save",
    [gzip.compress, lambda data: data.replace(b"\n", b"\r\n"), lambda data: torn_file("by length", 0) + data],
    ids=["gzip", "crlf", "cat"],
)
def test_offsets_still_tell_after_a_file_is_saved_another_way(save):
    cut = len(TORN[0]) + 1  # one whole line, which sorts before the next job's first
    converted = convert(save(torn_file("alphabetical", cut)))
    assert ([each.body for each in converted.documents][-2], len(converted.refused)) == (EXPECTED, 1)


def test_a_file_with_lines_taken_out_is_not_torn():
    for length in range(60, 260):
        secret = b'Env = "%b"\n' % (b"x" * length)
        file = b""
        for number in (1, 2, 3):
            file = append(file, secret + text_of(number, INTACT, "as typed"), number)
        assert bodies(file.replace(secret, b""))[2] == EXPECTED


@pytest.mark.parametrize("count", [2, 3, 5])
@pytest.mark.parametrize("cut", [0, 2, 40, 150, SIZE])
def test_offsets_that_give_each_records_own_start(count, cut):
    file = b""
    for number in range(3, 3 + count):
        file += text_of(2, TORN, "as typed")[: cut if number == 4 else 0]
        file += text_of(number, INTACT, "as typed") + b"*** Offset = %d ClusterId = %d\n" % (len(file), number)
    converted = convert(file)
    assert [each.body for each in converted.documents] == [bodies(record(3 + at, *INTACT))[0] for at in range(count)]
    assert len(converted.refused) == bool(cut)


def test_a_schedd_may_go_on_with_another_programs_file_and_the_reverse():
    file = b""
    for number in range(1, 13):
        text = text_of(number, INTACT, "alphabetical")
        by_schedd = number in (4, 5, 6, 10, 11, 12)
        file = append(file, text, number) if by_schedd else file + text + b"*** Offset = %d ClusterId = 1\n" % len(file)
    assert bodies(file) == [bodies(record(number, *INTACT))[0] for number in range(1, 13)]


def test_several_stumps_in_a_row():
    text = text_of(2, TORN, "alphabetical")
    for cut in range(20, SIZE, 17):
        converted = convert(append(text[:cut] + text[: SIZE - cut], text_of(3, INTACT, "alphabetical"), 3))
        assert ([each.body for each in converted.documents], len(converted.refused)) == ([EXPECTED], 1), cut


@pytest.mark.parametrize("following", ["EPOCH", "INPUT"])
def test_a_torn_epoch(following):
    def epoch(number, lines, kind):
        return text_of(number, lines, "alphabetical") + b"EpochWriteDate = %d\n*** %b ClusterId=1\n" % (END, kind)

    intact = epoch(3, INTACT, following.encode())
    for cut in range(50, SIZE, 7):
        converted = convert(epoch(2, TORN, b"EPOCH")[:cut] + intact)
        assert (converted.documents and converted.documents[0].body) == (bodies(intact) and bodies(intact)[0]), cut
        assert len(converted.refused) == 1


def test_a_stump_keeps_its_ids_and_is_the_same_letter_wherever_it_is_read():
    (torn_part, _), (again, _) = (
        convert(torn_file("as typed", SIZE, first=first)).refused[0] for first in (False, True)
    )
    assert (torn_part.body["GlobalJobId"], torn_part.body["QDate"], torn_part.body) == (job_id(2), QDATE, again.body)


def test_the_intact_job_outranks_what_the_schedd_makes_of_the_two():
    (merged,) = convert(record(3, *TORN, *INTACT)).documents
    assert convert(torn_file("as typed", SIZE)).documents[1].version > merged.version


@pytest.mark.parametrize("lines", [("JobStatus = 4", "Args = 1"), ('Owner = "bob"',), (f'GlobalJobId = "{job_id()}"',)])
def test_a_name_that_is_only_repeated_is_no_tear(lines):
    assert len(bodies("Args = 0\n" + record(1, *lines))) == 1


EXAMPLES = [
    (re.findall(r"def (\w+)", found.string[: found.start()])[-1], found[0])
    for found in re.finditer(r"(?m)(?:^ +(?:\w+ = |\*\*\*).*  \|.*\n){2,}", inspect.getsource(torn_module))
]


def kept_lines(history):
    for raw in read_raw_ads(io.BytesIO(history.encode()), "example"):
        is_suspect = torn_module.may_be_torn(raw, parse(raw))
        parts = is_suspect and torn_module.split_torn(raw, {"args", "clusterid", "cmd", "owner"})
        yield from (parts.intact if parts else raw).text.splitlines()


@pytest.mark.parametrize(("rule", "example"), EXAMPLES, ids=[rule for rule, _ in EXAMPLES])
def test_the_examples_in_the_docstrings_hold_and_are_decided_by_their_rules(rule, example, monkeypatch):
    rows = [[column.strip() for column in line.split("|")] for line in example.splitlines()]
    history, expected = "".join(f"{line}\n" for line, _ in rows), [kept for _, kept in rows if kept]
    assert list(kept_lines(history)) == expected

    owner = torn_module if hasattr(torn_module, rule) else torn_module._Lines
    rule_function, answers = getattr(owner, rule), []
    monkeypatch.setattr(owner, rule, lambda *args: answers.append(rule_function(*args)) or answers[-1])
    list(kept_lines(history))
    assert any(answer is not None for answer in answers)


def test_every_rule_has_an_example():
    rules = {name for name in vars(torn_module._Lines) if name.startswith("_end_by_")}
    assert {rule for rule, _ in EXAMPLES} == rules | {"split_torn", "last_line_of_short_start"}
