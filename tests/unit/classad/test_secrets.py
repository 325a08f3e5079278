"""Secrets are found wherever in an ad they stand. tests/unit/core/test_redaction.py has their shapes."""

import json

import classad2
import pytest

from archiver.classad.secrets import map_text, redact
from archiver.classad.values import parse_old, to_old_syntax
from archiver.config import Config
from archiver.core.logs import configure_logging, log
from archiver.ingest.conversion import Converter
from archiver.ingest.sources.adstash import adstash_batches
from archiver.records.document import StoredVersion
from archiver.records.exported import exported
from archiver.records.jobs.model import ADDED_FIELDS
from archiver.records.snapshots.rows import keyword_value
from archiver.records.stored_secrets import without_secrets
from tests.ads import ad, bodies, body, convert, job_id
from tests.lab.support import CHECKOUT
from tests.transfers import result, transfers

CASES = [line.split(" = ", 1) for line in (CHECKOUT / "tests/cases/secrets.txt").read_text().splitlines()]
HIDING_PLACES = [
    'DbPass = "SECRET123"',
    'DB_PWD = "SECRET123"',
    *(f"{name} = {to_old_syntax(text)}" for name, text in CASES),
    'Note = "zoë --token=SECRET123"',
    'L = { "a", { "--token=SECRET123" } }',
    'L = { "run", "--password", "SECRET123", "-v" }',
    'L = { "-u", "me:SECRET123" }',
    'N = [ Inner = [ Note = "password=SECRET123" ]; Size = 1 ]',
    'N = [ Note = "password=SECRET123"; Size = 1 + 1 ]',
    'E = strcat("--password=SECRET123 ", Owner)',
    'E = strcat("--password=", "SECRET123", " -v")',
    r'E = strcat("{\"token\": \"SECRET123\"}", Owner)',
    'E = ifThenElse(Missing, "https://me:SECRET123@example.org/", "")',
    'Requirements = TARGET.Password == "SECRET123" && OpSys == "LINUX"',
    'DESIRED_Sites = "A, token=SECRET123"',
    'RequestCpus = "--token=SECRET123"',
    'MATCH_EXP_TransferInput = "https://example.org/f?SECRET123"',
]

REDACTED_ARGUMENTS = {
    "eyJhbGciOiJI.eyJzdWIiOiIx.c2ln": "[redacted]",
    "<10.0.0.1:9618>#1700000000#7#0123456789abcdef": "<10.0.0.1:9618>#[redacted]",
    "-----BEGIN EC PRIVATE KEY----- MHcCAQEE -----END EC PRIVATE KEY-----": "[redacted]",
    "--TOKEN hunter22": "--TOKEN [redacted]",
    "Secret=hunter22": "Secret=[redacted]",
    "passwd=hunter22": "passwd=[redacted]",
    "API_KEY=hunter22": "API_KEY=[redacted]",
    "Bearer hunter22": "Bearer [redacted]",
    "ftp://ann:hunter22@host/file": "ftp://ann:[redacted]@host/file",
    "https://ann:p@ss@example.org/f": "https://ann:[redacted]@example.org/f",
    "https://ann@example.org:pw@example.org/f": "https://ann@example.org:[redacted]@example.org/f",
    "redis://:pw@host": "redis://:[redacted]@host",
    "https://ghp_abc123@example.org/repo": "https://[redacted]@example.org/repo",
    "https://example.org/f?authz=hunter22&v=2": "https://example.org/f?authz=[redacted]&v=2",
    "https://example.org/f?v=2&sig=hunter22": "https://example.org/f?v=2&sig=[redacted]",
    "https://example.org/f?X-Amz-Signature=hunter22": "https://example.org/f?X-Amz-Signature=[redacted]",
    "ssh://git@example.org/repo": "ssh://git@example.org/repo",
    "docker://python:3.11-slim@sha256:ab12": "docker://python:3.11-slim@sha256:ab12",
    "--input=/store/file.root": "--input=/store/file.root",
}


@pytest.mark.parametrize(("given", "stored"), REDACTED_ARGUMENTS.items())
def test_a_secret_among_arguments_that_name_a_url_is_redacted(given, stored):
    source = "--source=https://example.org/cache"
    assert body(Arguments=f'"{source} {given}"')["Arguments"] == f"{source} {stored}"


@pytest.mark.parametrize("url", ["https://ann:pw@example.org/in", "https://example.org/in?sig=abc"])
def test_a_url_loses_a_login_without_a_query_and_a_query_without_a_login(url):
    assert body(TransferInput=f'"{url}"')["TransferInput"] == "https://example.org/in"


def test_a_query_after_a_plain_path_is_dropped_from_a_reason():
    assert body(RemoveReason='"cannot read /a/b?sig=abc today"')["RemoveReason"] == "cannot read /a/b today"


def in_every_form(line):
    given = classad2.parseOne(ad(1, line), classad2.ParserType.Old)
    return [ad(1, line), repr(given), given.printJson()]


@pytest.mark.parametrize("line", HIDING_PLACES)
def test_a_secret_is_stored_from_no_place_and_deriving_again_changes_nothing(line):
    converter = Converter(Config())
    for text in in_every_form(line.replace("SECRET123", "hunter22")):  # the word itself would draw a closer look
        (document,) = convert(text, archiving=True).documents
        assert "hunter22" not in str(document.body)
        assert "unparsed" not in document.body
        again = converter.convert_again("jobs", document.body, StoredVersion("", job_id(), 0))
        assert again.body == without_secrets(document.body) == map_text(document.body, redact) == document.body
        for expression in document.body.get("expressions", {}).values():
            parse_old(expression)  # raises if it no longer parses


@pytest.mark.parametrize(
    "text",
    [
        ad(1, 'Note = "run --password SECRET123 -v'),
        ad(1, 'MATCH_EXP_EC2UserData = "SECRET123"'),
        ad(1, 'Option = "--pass"', 'E = strcat(Option, "word=", toUpper("secret"), 123)'),
        f'<c><a n="GlobalJobId"><s>{job_id()}</s></a><a n="Note"><s>&#116;oken=SECRET123</s></a></c>',
        rf'{{"GlobalJobId": "{job_id()}", "Note": "\u0074oken=SECRET123"}}',
        rf'[ GlobalJobId = "{job_id()}"; E = strcat("C:\\", Missing, "--token=SECRET123", "D:\\", Missing) ]',
        transfers(1, result(TransferError="curl -H 'X-Api-Key: SECRET123' failed")),
    ],
    ids=["unparsed", "copy", "evaluated", "xml", "json", "backslash", "transfer"],
)
def test_a_secret_is_found_however_it_is_spelt(text, logged):
    found = bodies(text)
    assert len(found) == 1
    assert "SECRET123" not in str([found, logged])


def test_only_the_secret_leaves_an_expression_or_a_list():
    found = body('E = strcat("-v --token=abc -n ", Owner, "--password=", "abc")', 'L = { "--token", "abc", "-v", "x" }')
    assert found["expressions"] == {"e": 'strcat("-v --token=[redacted] -n ",Owner,"--password=","[redacted]")'}
    assert found["custom"] == {"str": {"l": ["--token", "[redacted]", "-v", "x"]}}


def test_an_import_from_adstash_is_redacted():
    source = {"GlobalJobId": job_id(), "JobStatus": 4, "match_exp_args": "--password=abc"}
    (batch,) = adstash_batches([{"_source": source}])
    (document,) = Converter(Config()).convert(batch.ads, "adstash").documents
    assert document.body["custom"] == {"str": {"match_exp_args": "--password=[redacted]"}}


@pytest.mark.parametrize("is_minimal", [False, True])
def test_an_earlier_export_is_redacted_when_it_is_backfilled(is_minimal):
    def stored(secret):
        whole = {name: value for name, value in body().items() if ADDED_FIELDS.get(name, 1) <= 2}
        whole |= {"schema_version": 2, "Args": f"--api_key {secret} -v"}
        whole["expressions"] = {"e": f'strcat("--api_key={secret}",Owner)'}
        whole["custom"] = {"unmapped": {"a": f"pwd={secret}", "token": 5}, "pairs": [f"a=pwd={secret}", "token=5"]}
        ids = {name: whole[name] for name in ("@timestamp", "schema_version", "GlobalJobId")}
        return ids | {"flags": ["minimal"], "raw": json.dumps(whole, separators=(",", ":"))} if is_minimal else whole

    (document,) = convert(json.dumps(exported("jobs", job_id(), 0, stored("SECRET123"))), archiving=True).documents
    assert "SECRET123" not in json.dumps(document.body)
    assert document.body["Args"] == "--api_key [redacted] -v"
    assert document.body["expressions"] == {"e": 'strcat("--api_key=[redacted]",Owner)'}
    assert document.body["custom"] == {"str": {"a": "pwd=[redacted]"}, "num": {"token": 5}}  # as migrated


def test_snapshots_and_log_lines_are_redacted(capsys):
    assert keyword_value("run --api_key SECRET123") == "run --api_key [redacted]"
    configure_logging(form="json")
    log.warning("failed", cause="--api_key SECRET123", exc_info=ValueError("token=SECRET123"))
    line = json.loads(capsys.readouterr().err)
    assert (line["cause"], line["exception"]) == ("--api_key [redacted]", "ValueError: token=[redacted]")


def test_real_ads_raise_no_false_alarm():
    paths = [*CHECKOUT.glob("tests/cases/*.hist"), *CHECKOUT.glob("tests/workflows/*.long")]
    paths += CHECKOUT.parent.glob("shared/ads/jobs/*")
    assert [(path.name, found["GlobalJobId"]) for path in paths for found in _redacted_in(path)] == []


def _redacted_in(path):
    return [document.body for document in convert(path.read_bytes()).documents if "[redacted]" in str(document.body)]
