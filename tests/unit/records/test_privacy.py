import hmac
import json

import pytest

from archiver.classad.model import AdKind, RawAd
from archiver.config import Config
from archiver.ingest.conversion import Converter
from tests.lab import run_cli
from tests.lab.small_inputs import small_job, write_config, write_text

SUBJECT = "/DC=org/OU=Users/CN=Zelda Quirk"
PERSONAL = {
    "Owner": "zquirk",
    "User": "zquirk@example.org",
    "AccountingGroup": "physics.zquirk",
    "NotifyUser": "zelda.q@mail.example",
    "x509userproxysubject": SUBJECT,
    "X509UserProxyFQAN": f"{SUBJECT},/cms/Role=NULL",
    "CRAB_UserHN": "zeldahn",
    "CRAB_Workflow": "260301_101010:zeldahn_crab_skim",
    "Iwd": "/home/zquirk/run",
    "Cmd": "/home/zquirk/zquirk.sh",
    "JobBatchName": "ZQuirk-batch",
    "RemoveReason": "via condor_rm (by user theadmin)",
    "SomeCopy": SUBJECT,
}
ODD_LINES = """Requirements = TARGET.Name == "zquirk"
Copied = Owner
Listed = { "zquirk", "other" }
Nested = [ path = "/store/zeldahn/x" ]
RequestCpus = "zquirk"
broken line about zquirk
AcctGroupUser = "zelda unclosed"""
NAMES = ("quirk", "zelda", "theadmin")


def pseudonym(text, key="k"):
    return "anon-" + hmac.new(key.encode(), text.encode(), "sha256").hexdigest()[:16]


def convert(text, **privacy):
    raw = RawAd(text.rpartition("\n***")[0], "file", role=AdKind.HISTORY)
    (document,) = Converter(Config.model_validate({"privacy": privacy})).convert([raw], "test").documents
    return document.body


def test_pseudonyms_leave_no_name_in_any_part_of_a_document():
    ad = small_job(1, lines=ODD_LINES, **PERSONAL)
    plain, hidden = convert(ad), convert(ad, pseudonymise=["@people"], key="k")
    assert all(name in json.dumps(plain).lower() for name in NAMES)
    assert [name for name in NAMES if name in json.dumps(hidden).lower()] == []
    owner, crab_user = pseudonym("zquirk"), pseudonym("zeldahn")
    assert (hidden["Owner"], hidden["Iwd"], hidden["JobBatchName"]) == (owner, f"/home/{owner}/run", f"{owner}-batch")
    assert (hidden["UserName"], hidden["Campaign"]) == (crab_user, f"crab_{crab_user}")
    assert hidden["X509UserProxySubject"] == hidden["custom"]["str"]["somecopy"] == pseudonym(SUBJECT)
    assert hidden["custom"]["str"]["copied"] == owner
    assert hidden["GlobalJobId"] == plain["GlobalJobId"]


def test_a_pseudonym_depends_on_the_key():
    assert convert(small_job(1), pseudonymise=["owner"], key="other")["Owner"] == pseudonym("alice", "other")


def test_the_name_in_user_is_hidden_where_there_is_no_owner():
    ad = small_job(1, Owner=None, User="zquirk@example.org", Iwd="/home/zquirk")
    assert convert(ad, pseudonymise=["@people"], key="k")["Iwd"] == f"/home/{pseudonym('zquirk')}"


def test_a_name_that_is_also_a_common_word_spoils_nothing_else():
    body = convert(small_job(1, Owner="Job", MyType="Job", Cmd="/bin/job Jobs"), pseudonymise=["Owner"], key="k")
    assert (body["MyType"], body["Cmd"]) == ("Job", "/bin/job Jobs")


def test_a_derived_field_can_be_pseudonymised_and_is_never_hashed_twice():
    ad = small_job(1, LastRemoteHost="slot1@desk.example.org")
    body = convert(ad, pseudonymise=["Host", "Owner", "UserName"], key="k")
    assert (body["Host"], body["UserName"]) == (pseudonym("desk.example.org"), pseudonym("alice"))


def test_a_dropped_attribute_reaches_no_derived_field_or_expression():
    ad = small_job(1, lines='Copied = Owner\nChirpA = 1 + 1\nChirpB = "unclosed', RequestCpus=2)
    body = convert(ad, drop=["@people", "chirp*", "Outcome", "GlobalJobId"])
    assert "alice" not in json.dumps(body)
    assert "chirp" not in json.dumps(body).lower()
    assert ("Outcome" in body, "GlobalJobId" in body, body["RequestCpus"]) == (False, True, 2)
    assert body["archived"]["withheld"] == 3


def test_an_allow_list_keeps_only_its_attributes_and_what_identifies_the_job():
    body = convert(small_job(1, lines=ODD_LINES, RemoteWallClockTime=7200, **PERSONAL), allow=["Remote*"])
    assert [name for name in NAMES if name in json.dumps(body).lower()] == []
    assert (body["WallClockHr"], body["Outcome"], body["ClusterId"]) == (2, "Success", 1)


@pytest.mark.parametrize("rule", ['pseudonymise = ["@people"]\nkey = "hunter2"', 'allow = ["Request*"]'])
def test_logs_hold_no_name_and_no_key(tmp_path, rule):
    ads = [
        small_job(1, lines=ODD_LINES.replace("RequestCpus", "A"), **PERSONAL),
        small_job(2, GlobalJobId=None, **PERSONAL),
    ]
    config = write_config(tmp_path, f"[privacy]\n{rule}", log_level="debug")
    result = run_cli("convert", write_text(tmp_path / "history", *ads), "--config", config)
    assert (result.status, len(result.json_lines())) == (3, 1)
    assert [name for name in (*NAMES, "hunter2") if name in (result.stdout + result.stderr).lower()] == []
