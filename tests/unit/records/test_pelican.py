"""Pelican's results, in the shapes that its plugin's source gives them from 7.5 to 7.26, and common files."""

import pytest

from archiver.config import Config
from archiver.ingest.conversion import Converter
from archiver.records.document import StoredVersion
from archiver.upkeep.transfer_links import link_transfers
from tests.ads import QDATE, ad, bodies, body, job_id
from tests.records import has
from tests.transfers import result, transfers
from tests.unit.records.test_cases import documents

CACHE, OTHER = "tls-cache.example.org:8443", "other.example.org:8443"
ASKING = "failed to get namespace information for remote URL /x: error while querying the director at https://d.org:"


def pelican(*tries, error=None, types=(), **details):
    """Return the document of a download. Each try is an endpoint and its error, if any."""
    details = {"PelicanClientVersion": "7.24.0", "Attempts": len(tries) or 1} | details
    for number, (endpoint, message) in enumerate(tries):
        details |= {f"Endpoint{number}": endpoint} | ({f"TransferError{number}": message} if message else {})
    entries = [{"ErrorType": name.split(".")[0], "DeveloperData": {"ErrorType": name}} for name in types]
    outcome = {"TransferSuccess": not error, "TransferError": error, "TransferErrorData": entries or None}
    (document,) = bodies(transfers(1, result("pelican://federation.org/x", DeveloperData=details, **outcome)))
    return document


def test_the_cases():
    assert [file["CacheHit"] for file in documents("pelican-cache-hit-and-miss.hist")] == [True, False]
    assert [file["ErrorClass"] for file in documents("pelican-second-try-fails-differently.hist")] == ["other"]
    assert [file["ErrorClass"] for file in documents("pelican-token-missing.hist")] == ["authorization"]
    (job,) = documents("pelican-recursive-job-counters.hist")
    assert job["InputBytesByProtocol"] == {"Cedar": 500, "Other": 3_000_000, "Total": 3_000_500}
    assert job["InputFilesByProtocol"] == {"Cedar": 1, "Other": 3, "Total": 4}
    (common,) = documents("common-transfer-25.14.hist")
    has(common, Bytes=6, Direction="common", ProcId=0, GlobalJobId="ap1@localhost#1.0#1798739393", invalid=None)


def test_output_counters_need_no_protocol_either():
    job = body(TransferOutputStats="[ SizeBytesTotal = 9; SizeBytesLastRun = 4; OSDFSizeBytesTotal = 1 ]")
    assert job["OutputBytesByProtocol"] == {"Other": 9, "Osdf": 1, "Total": 10}


@pytest.mark.parametrize(
    ("details", "expected"),
    [
        ({"CacheHit0": True, "CacheHit1": False}, False),
        ({"CacheHit1": True, "DataAge1": 0.0}, True),
        ({"DataAge0": 0.0, "DataAge1": 31.5}, True),
        ({"DataAge1": 0}, False),
        ({"CacheHit0": True, "DataAge0": 5.0}, None),
        ({"CacheHit1": "yes", "DataAge1": -1}, None),
    ],
)
def test_a_cache_hit_is_that_of_the_last_try(details, expected):
    assert pelican((OTHER, "stalled"), (CACHE, None), **details).get("CacheHit") is expected


@pytest.mark.parametrize(
    ("error_type", "message", "expected"),
    [
        ("Authorization", "object not found", "authorization"),
        ("Authorization.SomethingNew", "no", "authorization"),
        ("Parameter", "no", "parameter"),
        ("Parameter.FileNotFound", "no", "not_found"),
        ("Resolution.Timeout", "timed out", "resolution"),
        ("Contact.Cache", "no", "contact"),
        ("Contact.ConnectionReset", "no", "contact"),
        ("Contact.ConnectionSetup", "failed connection setup: x509: certificate has expired", "tls"),
        ("Contact.ConnectionSetup", "failed connection setup: lookup a.b: no such host", "resolution"),
        ("Specification.FileNotFound", "no", "not_found"),
        ("Specification.FileNotCreated", "no", "parameter"),
        ("Specification.FileAlreadyExists", "no", "parameter"),
        ("Transfer", "server returned 502 Bad Gateway", "server"),
        ("Transfer", "read tcp 10.0.0.1:404: i/o timeout", "timeout"),
        ("Transfer.StoppedTransfer", "no", "too_slow"),
        ("Transfer.HeaderTimeout", "no", "timeout"),
        ("Transfer.ChecksumMissing", "no", "checksum"),
        ("Transfer.CacheOverloaded", "request throttled by cache", "server"),
        ("Unprocessed", "failed to get token for transfer: token not found", "authorization"),
        ("Unprocessed", f"failed download from {CACHE}: who knows", "other"),
    ],
)
def test_the_last_try_gives_the_class(error_type, message, expected):
    tries = (OTHER, "too slow"), (CACHE, message)
    failed = pelican(*tries, error="Attempt #1: too slow", types=["Transfer.SlowTransfer", error_type])
    has(failed, ErrorClass=expected, Endpoint=CACHE)
    assert failed["FailedEndpoints"] == [OTHER, CACHE]


def test_a_wrong_checksum_after_a_good_try_is_not_the_earlier_trys_error():
    tries, error = ((OTHER, "too slow"), (CACHE, None)), "checksum mismatch for crc32c"
    for types in ([], ["Transfer.SlowTransfer"], ["Transfer.SlowTransfer", "Transfer.ChecksumMismatch"]):
        assert pelican(*tries, error=error, types=types)["ErrorClass"] == "checksum"


def test_a_message_of_all_tries_is_read_for_the_last_only():
    assert pelican(error="Attempt #2: from a: odd; Attempt #1: from b: too slow")["ErrorClass"] == "other"
    assert pelican(error="odd (Version: 7.9.9; Site: SSL-RIVER)")["ErrorClass"] == "other"


@pytest.mark.parametrize(
    ("error", "types", "expected"),
    [
        ("no", ["Contact.Director"], "director"),
        ("no", ["Transfer.DirectorTimeout"], "director"),
        (f"{ASKING} dial tcp: i/o timeout", ["Contact"], "director"),
        (f"{ASKING} 503: restarting", [], "director"),
        ("The director reported an error: no caches", [], "director"),
        (f"{ASKING} 404: No sources for the path", ["Unprocessed"], "not_found"),
        ("the director returned status code 405, indicating", [], "parameter"),
        ("Timeout when querying metadata", [], "resolution"),
        ("cannot make the directory", [], "other"),
    ],
)
def test_a_failure_before_any_try_has_no_endpoint(error, types, expected):
    failed = pelican(error=error, types=types, TransferError1=error)
    has(failed, ErrorClass=expected, Endpoint=None, FailedEndpoints=None, TransferFailed=1)


def test_a_cache_is_not_blamed_for_the_director_or_the_origin():
    failed = pelican((CACHE, "no"), error="no", types=["Contact.Director"])
    has(failed, ErrorClass="director", Endpoint=None, FailedEndpoints=None)
    failed = pelican((OTHER, "stalled"), (CACHE, "cache timed out waiting on origin"), error="no")
    assert (failed["ErrorClass"], failed["FailedEndpoints"]) == ("origin", [OTHER])
    has(pelican((OTHER, "no"), (CACHE, None), types=["Transfer.OriginSlow"]), FailedEndpoints=None, Endpoint=CACHE)


def test_an_upload_of_7_5_names_its_origin():
    assert pelican(Endpoint="origin.example.org")["Endpoint"] == "origin.example.org"


def test_a_stored_transfer_gains_todays_fields():
    for fresh in (pelican((CACHE, None), CacheHit0=True), pelican(error="no", types=["Contact.Director"])):
        stored = {name: value for name, value in fresh.items() if name != "CacheHit"}
        stored |= {"schema_version": 2, "Endpoint": "federation.org", "FailedEndpoints": ["x"], "ErrorClass": "contact"}
        again = Converter(Config()).convert_again("transfers", stored, StoredVersion("", "", 0)).body
        assert again | {"archived": None} == fresh | {"archived": None}


def test_common_files_get_the_site_of_the_run_that_they_were_moved_for(make_archive):
    def attempt(number, site):
        start = QDATE + 2000 * number
        run = {"NumShadowStarts": number, "JobCurrentStartDate": start, "EpochWriteDate": start + 900}
        place = {"MATCH_GLIDEIN_Site": f'"{site}"', "RemoteHost": f'"slot1@{site}"', "LastRemoteHost": None}
        return ad(1, end=start, JobStatus=2, CompletionDate=None, **run, **place) + "*** EPOCH ClusterId=1 ProcId=0\n"

    common = transfers(1, result(), kind="Common", RemoteHost="data1_2@new", GlobalJobId=job_id())
    archive = make_archive()
    archive.store(attempt(1, "old"), common.replace("ProcID = 0", "ProcID = -1000"), attempt(2, "new"))
    link_transfers(archive.pipeline, refresh_first=True)
    [linked] = archive.hits("transfers")
    has(linked["_source"], ProcId=0, Site="new", Host="new", LinkedTo="attempt")
