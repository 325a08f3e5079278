import pytest

from archiver.classad.model import RawAd
from archiver.ingest.live import matching, reader
from archiver.ingest.live.reader import JobText, SlotAds
from archiver.records.live import Clause


@pytest.mark.parametrize(
    ("text", "clauses"),
    [
        ("(A && B) && (C || D)", ["A", "B", "C || D"]),
        ("A && B || C", ["A && B || C"]),
        ("A && B ? C : D", ["A && B ? C : D"]),
        ('A =?= "x && (y" && f(B && C)', ['A =?= "x && (y"', "f(B && C)"]),
        ("(A) == (B)", ["(A) == (B)"]),
    ],
)
def test_clauses(text, clauses):
    assert matching.clauses_of(text) == clauses


@pytest.fixture
def compare(monkeypatch):
    monkeypatch.setenv("CONDOR_CONFIG", "ONLY_ENV")
    monkeypatch.setattr(matching, "CPU_SECONDS", 1)

    def run(job, *slots):
        return reader._compare_within_limits(JobText(RawAd("", ""), job), [SlotAds(list(slots), is_sample=False)])

    return run


def test_clauses_that_no_slot_meets_together(compare):
    match, _ = compare("[Requirements = A && B]", "[A = true; B = false]", "[A = false; B = true]")
    assert (match.meet_requirements, match.obstacle) == (0, Clause("B", 1))


def test_a_busy_partitionable_slot_matches_but_has_no_room(compare):
    slot = '[PartitionableSlot = true; Cpus = 1; TotalSlotCpus = 8; Start = true; State = "Unclaimed"]'
    match, _ = compare("[Requirements = TARGET.Cpus >= 4]", slot)
    assert (match.accept_job, match.have_room, match.obstacle) == (1, 0, None)


def test_start_is_followed_into_the_slots_own_expressions(compare):
    match, _ = compare("[Requirements = true; Hours = 9]", "[Start = Policy; Policy = true && TARGET.Hours < 8]")
    assert match.obstacle == Clause("TARGET.Hours < 8", 0)


@pytest.mark.parametrize(
    ("first", "step"), [("1", "{0} + {0}"), (f'"{"x" * 2**20}"', "strcat({0}, {0})")], ids=["time", "memory"]
)
def test_endless_work_is_cut_short(compare, first, step):
    doubling = "".join(f"A{n + 1} = {step.format(f'A{n}')};" for n in range(60))
    assert compare(f"[A0 = {first}; {doubling} Requirements = A60 > 0]", "[Start = true]") is None


def test_the_clause_that_the_rest_of_a_slot_fails_is_named_for_a_sites_own_resource(compare):
    slot = '[PartitionableSlot = true; Cpus = 7; Tokens = 0; TotalSlotTokens = 1; Start = true; State = "Unclaimed"]'
    match, _ = compare("[Requirements = TARGET.Cpus >= 1 && TARGET.Tokens >= 1]", slot)
    assert (match.accept_job, match.have_room, match.lacking) == (1, 0, Clause("TARGET.Tokens >= 1", 1))
