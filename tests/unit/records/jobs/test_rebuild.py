"""A document that is derived again equals the one that its ad gives."""

import json

import pytest

from archiver.config import Config
from archiver.ingest.conversion import Converter
from archiver.records.document import StoredVersion
from archiver.records.jobs import rebuild
from tests.ads import END, convert, record
from tests.hostile import TRICKS

PEOPLE = {"privacy": {"pseudonymise": ["@people"], "key": "k"}}
PERSONAL = record(
    1,
    User='"alice@example.org"',
    Iwd='"/home/alice/run"',
    Args='"--size 5"',
    ArgsLength="size(Args)",
    Longer="ArgsLength + 1",
    Shout="toUpper(Owner)",
    IsHers='Owner == "alice"',
    RemoveReason='"via condor_rm (by user anon)"',
    Project='"ice"',
    ProjectName='"IceCube"',
    LastRemoteHost='"slot1@n1.example.org"',
    Lab='"north"',
)
LOSSY = record(
    2,
    DESIRED_Sites='"A, B"',
    Listed='stringListMember("B", DESIRED_Sites)',
    JobStatus=3,
    CompletionDate=0,
    NeverEnded="CompletionDate == 0",
    Environment='"A=1"',
    HasEnvironment="isString(Environment)",
)


def again(document, **settings):
    converter = Converter(Config.model_validate(settings))
    stored = json.loads(json.dumps(document.body))
    derived = converter.convert_again(document.key.kind, stored, StoredVersion("index", document.key.id, 1))
    return converter.hooks.apply(derived) if converter.hooks else derived


def assert_as_fresh(text, before, after):
    old, fresh = (convert(text, archiving=True, **settings).documents for settings in (before, after))
    assert old
    for stored, expected in zip(old, fresh, strict=True):
        for _ in range(2):
            stored = again(stored, **after)
            assert (stored.key, stored.body | {"archived": 0}) == (expected.key, expected.body | {"archived": 0})


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {}),
        ({}, PEOPLE),
        (PEOPLE, PEOPLE),
        ({}, {"privacy": {"drop": ["Args"]}}),
        ({}, {"privacy": {"allow": ["Owner", "Longer"]}}),
        ({}, {"records": {"site_attributes": ["Lab"], "promote": {"Project": "keyword", "Lab": "keyword"}}}),
        ({"records": {"promote": {"Project": "keyword", "Lab": "long"}}}, {}),
    ],
)
def test_new_settings_give_what_a_fresh_conversion_gives(before, after):
    assert_as_fresh(PERSONAL + LOSSY, before, after)


def test_odd_and_forged_ads():
    forged = record(90, CompletionDate=END + 10**7) + record(91, GlobalJobId='"ap1@localhost#7.0#1700000000"')
    light = [lines for lines in TRICKS.values() if sum(map(len, lines)) < 10_000]
    assert_as_fresh(forged + "".join(record(number, *lines) for number, lines in enumerate(light)), {}, {})


def test_real_ads(shared_ads):
    for name in ("cms-crab3-history-8.3.long", "chtc-epoch-history-24.9.hist", "chtc-octal-escapes-8.5.5.newads"):
        assert_as_fresh((shared_ads / "jobs" / name).read_bytes(), {}, PEOPLE)


def test_the_fields_of_a_hook_go_with_it(tmp_path):
    (file := tmp_path / "hooks.py").write_text("def old(job): return {'Team': 'red'}\ndef new(job): return {'Size': 1}")
    assert_as_fresh(record(1), *({"hooks": {"functions": [f"{file}:{name}"]}} for name in ("old", "new")))


SITE_HOOKS = """
def known(job): return {"ProjectName": job.get("ProjectName", "none").upper(), "RequestCpus": 64}
def prefixed(job): return {"Lab": "lab-" + (job.get("Lab") or job["custom"]["str"]["lab"])}
def fixed(job): return {"Lab": 3, "ArgsLength": 0}
"""


@pytest.mark.parametrize(
    ("hook", "promote"),
    [("known", {}), ("prefixed", {}), ("prefixed", {"Lab": "keyword"}), ("fixed", {}), ("fixed", {"Lab": "long"})],
)
def test_a_hook_never_costs_the_ad_an_attribute(tmp_path, hook, promote):
    (file := tmp_path / "hooks.py").write_text(SITE_HOOKS)
    hooked = {"hooks": {"functions": [f"{file}:{hook}"]}, "records": {"promote": promote}}
    for after in (hooked, {}, PEOPLE):
        assert_as_fresh(PERSONAL + record(2, Lab='"of alice"'), hooked, after)


def test_a_custom_field_of_schema_1_never_stands_in_for_a_known_attribute():
    (stored,) = convert(record(1), archiving=True).documents
    stored.body.update(schema_version=1, custom={"num": {"requestcpus": 64}})
    assert again(stored).body["Cores"] == 1


def test_a_promoted_attribute_survives_a_later_field_of_its_name(monkeypatch):
    stored = {"schema_version": 3, "CoreHr": 1.0, "Cores": 4, "IdleHr": 77.5}
    monkeypatch.setitem(rebuild.ADDED_FIELDS, "IdleHr", 4)
    monkeypatch.setattr(rebuild, "_NOT_ATTRIBUTES", {*rebuild._NOT_ATTRIBUTES, "IdleHr"})
    assert rebuild.attributes_of(stored) == {"IdleHr": 77.5}
    assert rebuild.attributes_of(stored | {"schema_version": 4}) == {}
    assert rebuild.attributes_of(stored | {"schema_version": 1}) == {"Cores": 4, "IdleHr": 77.5}
