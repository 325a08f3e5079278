import json

import pytest

from archiver.config import Config
from archiver.ingest.conversion import Converter
from archiver.records.document import StoredVersion
from tests.ads import ad, bodies, body, convert, record
from tests.records import has
from tests.transfers import WRITTEN, result, transfers

HIDING = {"pseudonymise": ["@people"], "key": "k" * 32}


def only(*results, **options):
    (found,) = bodies(transfers(1, *results, **options))
    return found


def test_each_file_is_a_document_with_its_rate():
    converted = convert(transfers(7, result(), result("file:///etc/a", 10, None), attempt=3))
    first, second = (document.body for document in converted.documents)
    has(first, Direction="input", Protocol="https", Endpoint="data.example.org", Bytes=4000, BytesPerSecond=2000)
    has(first, UserName="alice", ClusterId=7, Attempt=3, TransferFailed=0, ErrorClass=None, Task=None, Site=None)
    has(second, Protocol="file", Endpoint=None, Seconds=3, RateBytes=10)
    assert {document.key.index_name("p") for document in converted.documents} == {"p-transfers-2023.11"}
    assert first["TransferId"] != second["TransferId"]


def test_pelican_is_judged_by_its_last_try():
    tries = {"Attempts": 2, "Endpoint0": "Bad.example.org:8443", "TransferTime0": 30.0, "TransferError0": "stalled"}
    tries |= {"Endpoint1": "good.example.org:8443", "TransferTime1": 0.5}
    found = only(result("token+osdf:///ospool/data/x", seconds=None, DeveloperData=tries))
    has(found, Protocol="osdf", Endpoint="good.example.org:8443", Tries=2, BytesPerSecond=8000, TransferFailed=0)
    assert found["FailedEndpoints"] == ["bad.example.org:8443"]


def test_a_record_of_htcondor_25_names_its_owner_and_host_without_a_banner():
    job = {"Owner": "bob", "RemoteHost": "slot1@Node.example.org", "EpochAdType": "COMMON", "ProjectName": "P"}
    found = only(result(Owner="mallory"), kind="Common", owner=None, CommonPluginInvocations=[{"Result": 0}], **job)
    has(found, Direction="common", UserName="bob", Owner="bob", Host="node.example.org", Project="P", Site=None)


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"DeveloperData": {"LibcurlReturnCode": 22, "TransferHTTPStatusCode": 403}}, "authorization"),
        ({"DeveloperData": {"LibcurlReturnCode": 22, "TransferHTTPStatusCode": 503}}, "server"),
        ({"DeveloperData": {"LibcurlReturnCode": 6}}, "resolution"),
        (
            {"TransferErrorData": [{"ErrorType": "Contact"}, {"ErrorType": "Transfer", "FailureType": "TooSlow"}]},
            "too_slow",
        ),
        ({"TransferErrorData": [{"DeveloperData": {"ErrorType": "Specification.FileNotFound"}}]}, "not_found"),
        ({"TransferError": "reading /data/not-found/certificate: i/o timeout"}, "timeout"),
        ({"TransferError": "who knows"}, "other"),
    ],
)
def test_a_failure_has_a_class_and_no_rate(attributes, expected):
    has(only(result(TransferSuccess=False, **attributes)), ErrorClass=expected, TransferFailed=1, RateBytes=None)


def test_an_impossible_value_is_set_aside():
    found = only(result(size=-5, TransferStartTime=0))
    assert (found["invalid"], "Bytes" in found, "TransferStartTime" in found) == (
        {"TransferFileBytes": -5},
        False,
        False,
    )


@pytest.mark.parametrize(
    "url",
    [
        "https://me:hunter2@host.example/a.dat?sig=hunter2",
        "https://hunter2@host.example/a.dat#hunter2",
        "https://me:p@hunter2@host.example/a.dat?x=1,hunter2&y='hunter2'",
        "https://host.example/a.dat?hunter2",
        "https://host.example/a.dat?sig=ab/hunter2",
    ],
)
def test_no_login_or_query_is_kept_anywhere(url):
    host, name = url.split("/")[2], url.rpartition("/")[2]
    error = f"GET {url}: failed, as did https://other.example/b?token2=hunter2 with http_proxy='http://u:hunter2@p'"
    details = {"TransferHostName": host, "TransferError0": error}
    failed = result(url, TransferFileName=f"/scratch/{name}", TransferError=error, DeveloperData=details)
    found = only(failed | {"TransferErrorData": [{"FailedServer": host}], "TransferTotalBytes": url})
    assert "hunter2" not in json.dumps(found)
    has(found, TransferUrl="https://host.example/a.dat", Endpoint="host.example")


def test_a_job_keeps_no_login_or_query_of_what_it_transfers():
    url = "https://me:pw@host.example/a?sig=hunter2"
    found = body(TransferInput=f'"{url},osdf:///b?authz=x, plain"', HoldReason=f'"failed: {url} (404)"', Cmd=f'"{url}"')
    has(found, HoldReason="failed: https://host.example/a (404)", Cmd="https://host.example/a")
    assert found["TransferInput"] == "https://host.example/a,osdf:///b, plain"
    assert body(Cmd='"docker://debian@sha256:12ab"')["Cmd"] == "docker://debian@sha256:12ab"


def test_the_id_is_the_same_with_or_without_banner_and_privacy_rules_and_differs_between_schedds():
    def id_of(*results, owner="alice", **settings):
        return bodies(transfers(1, *results, owner=owner), **settings)[0]["TransferId"]

    home = result("file:///home/alice/x")
    assert (
        id_of(home)
        == id_of(home, owner=None)
        == id_of(home, privacy=HIDING)
        != id_of(home | {"TransferEndTime": WRITTEN - 1})
    )


def test_pseudonyms_cover_paths_and_without_an_owner_the_paths_are_left_out():
    failed = result("https://origin.example/alice/x", TransferSuccess=False, TransferError="no such file /alice/x")
    (named,) = bodies(transfers(1, failed), privacy=HIDING)
    (unnamed,) = bodies(transfers(1, failed, owner=None), privacy=HIDING)
    assert "alice" not in json.dumps([named, unnamed])
    assert named["TransferUrl"] == f"https://origin.example/{bodies(record(), privacy=HIDING)[0]['UserName']}/x"
    has(unnamed, Endpoint="origin.example", ErrorClass="not_found", TransferUrl=None)
    assert unnamed["flags"] == ["owner_unknown"]
    (dropped,) = bodies(transfers(1, failed), privacy={"drop": ["TransferUrl", "Owner"]})
    has(dropped, TransferUrl=None, Endpoint=None, UserName=None, TransferFailed=1)


def test_a_long_list_is_read_whole_whatever_its_text_holds():
    odd = result(TransferError='a "]" and a }\nand OutputPluginResultList = { too')
    text = transfers(1, odd, *(result(size=size) for size in range(400))).replace("\\n", "\n")
    assert [each["Bytes"] for each in bodies(text)] == [4000, *range(400)]


def test_what_gives_no_document_is_counted():
    upload = result(TransferType="upload")
    converted = convert(transfers(1) + transfers(2, result(), upload, kind="Output"))
    assert (len(converted.documents), converted.filtered) == (1, {"no_files": 1, "repeated_transfer": 1})


def test_damage_costs_only_what_it_touches_and_leaves_a_dead_letter_without_urls():
    secret = result("https://host.example/a?sig=hunter2")
    whole = transfers(2, secret, secret)
    torn = transfers(1, secret).partition("; TransferType")[0]
    cases = {
        whole.replace("true", "tr ue", 1): 1,
        torn + whole: 2,
        torn + ad(3, EpochWriteDate=WRITTEN) + "*** EPOCH ClusterId=3 ProcId=0\n": 1,
        transfers(None, secret, owner=None): 0,
    }
    for text, kept in cases.items():
        converted = convert(text)
        assert (len(converted.documents), len(converted.refused)) == (kept, 1), text
        assert "hunter2" not in str(converted)


def test_a_job_with_a_list_of_its_own_stays_a_job():
    (document,) = convert(ad(InputPluginResultList='{ [ TransferUrl = "a" ] }', EpochWriteDate=None)).documents
    assert document.key.kind == "jobs"


def test_a_transfer_of_an_unknown_owner_gets_todays_schema_when_it_is_derived_again():
    (stored,) = bodies(transfers(1, result(), owner=None), privacy=HIDING)
    converter = Converter(Config(privacy=HIDING))
    again = converter.convert_again("transfers", stored | {"schema_version": 2}, StoredVersion("", "", 0)).body
    assert (again["flags"], again["schema_version"]) == (["owner_unknown"], stored["schema_version"])
