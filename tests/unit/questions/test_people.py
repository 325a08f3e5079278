"""One login name in two domains is two people, and a group's name in two letter cases is one group."""

import json
from pathlib import Path

import pytest

from archiver.classad.model import RawAd
from archiver.core.errors import UsageError
from archiver.ingest.sampling.negotiators import group_row, submitter_row
from archiver.ingest.sampling.queue import sample_queue
from archiver.ingest.sampling.sample import Sample, pass_documents
from archiver.questions.filters import Filter
from archiver.questions.ownership import own_jobs
from archiver.questions.people import People
from archiver.questions.why.pool_state import PoolSnapshot
from archiver.questions.why.reasons import low_priority
from archiver.records.document import StoredVersion
from archiver.records.snapshots.model import Negotiator, Queue
from archiver.store.archive import Archive
from tests.ads import ad, bodies
from tests.runs import at, ran

CASES = Path(__file__).parents[2] / "cases"
PHYSICS, BIOLOGY = "lee@physics.example.org", "lee@biology.example.net"
START = at("2025-11-03")
RANGE = f"since={START}&until={START + 86400}"
HIDING = {"pseudonymise": ["@people"], "key": "k"}


def job(number, user, hours, **attributes):
    return ran(number, START, hours, user=user.partition("@")[0], User=user, **attributes)


def hours(archive, *options, key="user"):
    return {row[key]: row["core_hours"] for row in archive.json("usage", "--by", key, *options)["rows"]}


def panel(archive, dashboard, name, *options):
    answer = archive.json("report", dashboard, "--since", START, "--until", START + 86400, *options)
    return next(panel["rows"] for panel in answer["dashboards"][0]["panels"] if panel["name"] == name)


def store_pass(archive, queued, submitters, groups=()):
    """Store a pass of running jobs, given by their attributes, and of submitters, given by name and priority."""
    normaliser, sample = archive.pipeline.converter.normaliser, Sample(START + 600, 150)
    texts = (
        ad(number, JobStatus=2, RequestCpus=1, **{name: f'"{text}"' for name, text in attributes.items()}).strip()
        for number, attributes in enumerate(queued)
    )
    sample.add("queue", "ap", sample_queue(normaliser, [RawAd(text, "ap") for text in texts], "ap", "cm"))
    rows = [submitter_row(values, "cm", "n", normaliser.privacy) for values in submitters]
    rows += [group_row(values, "cm", "n", normaliser.privacy) for values in groups]
    sample.add("negotiators", "cm", {"n": rows})
    archive.store(documents=pass_documents([sample], sample.at, sample.interval))


def test_the_case_of_one_login_name_in_two_domains(make_archive):
    archive = make_archive()
    archive.store((CASES / "one-login-name-in-two-domains.hist").read_text())
    assert hours(archive) == {PHYSICS: 10, BIOLOGY: 1}
    assert hours(archive, "--user", PHYSICS) == hours(archive, "--user", "lee@Physics.EXAMPLE.org") == {PHYSICS: 10}
    rows = archive.rows("--group-by", "user", "--fields", "CoreHr")
    assert {row["user"]: row["CoreHr"] for row in rows} == {PHYSICS: 10, BIOLOGY: 1}
    assert [row["user"] for row in archive.json("job", "--user", BIOLOGY)["summary"]["latest"]] == [BIOLOGY]
    for command in ("usage", "query", "job", "why", "advise", "report", "erase"):
        with pytest.raises(UsageError, match=f"several people: {BIOLOGY}, {PHYSICS}"):
            archive.run(command, "--user", "lee")


def test_the_case_of_a_group_in_two_spellings(make_archive):
    archive = make_archive()
    archive.store((CASES / "group-in-two-spellings.hist").read_text())
    assert hours(archive, key="group") == {"group_physics": 4}
    assert hours(archive, "--group", "group_physics") == hours(archive, "--group", "GROUP_Physics") == {"ann": 4}
    queued = [{"Owner": "ann", "User": "ann@example.org", "AcctGroup": "GROUP_physics"}]
    submitter = {"name": "GROUP_physics.ann@example.org", "accountinggroup": "group_Physics"}
    store_pass(archive, queued, [submitter], [{"name": "group_Physics"}])
    rows = [hit["_source"] for kind in ("queue", "negotiators") for hit in archive.hits(kind)]
    assert [row[name] for row in rows for name in row.keys() & {"Group", "AccountingGroup"}] == ["group_physics"] * 3


def test_without_namesakes_everyone_goes_by_the_bare_name(make_archive):
    archive = make_archive()
    archive.store(job(1, "ann@example.org", 1), job(2, "ann@EXAMPLE.org", 2), ran(3, START, 4, user="ann"))
    archive.store(job(4, "bob@flocking.example.net", 8))
    assert hours(archive) == {"ann": 7, "bob": 8}
    assert hours(archive, "--user", "ann") == {"ann": 7}
    assert hours(archive, "--user", "ann@example.org") == {"ann": 3}
    assert hours(archive, "--user", "ann@") == {"ann": 4}
    assert archive.visit(f"/user/ann?{RANGE}")[0] == archive.visit(f"/user/ann?{RANGE}", "ann@example.org")[0] == 200


@pytest.mark.parametrize(
    ("attributes", "settings", "expected"),
    [
        ({"User": '"nice-user.alice@A.org"', "OsUser": '"pool7"'}, {}, ("alice", "alice@a.org")),
        ({"User": '"cms1@cms"', "Owner": '"cms1"', "CRAB_UserHN": '"bo"'}, {}, ("bo", "bo@cms")),
        ({"User": None}, {}, ("alice", "alice")),
        ({"User": '"gw@a.org"', "Portal": '"bo"'}, {"user_attributes": ["portal", "Owner"]}, ("bo", "bo@a.org")),
        ({"User": '"alice@a.org"', "Portal": '""'}, {"user_attributes": ["portal", "Owner"]}, ("alice", "alice@a.org")),
        ({"User": '"bo@a.org"'}, {"user_attributes": ["User"]}, ("bo", "bo@a.org")),
        ({"User": '"alice@ap.A.org"'}, {"merge_domains": ["*.a.org", "b.org"]}, ("alice", "alice@a.org")),
        ({"User": '"alice@b.org"'}, {"merge_domains": ["*.a.org", "b.org"]}, ("alice", "alice@a.org")),
        ({"User": '"alice@c.org"'}, {"merge_domains": ["*.a.org", "b.org"]}, ("alice", "alice@c.org")),
        ({"User": '"alice@c.org"'}, {"merge_domains": ["*"]}, ("alice", "alice")),
    ],
)
def test_who_a_jobs_user_is(attributes, settings, expected):
    [body] = bodies(ad(**attributes), records=settings)
    assert (body["UserName"], body["UserId"]) == expected


@pytest.mark.parametrize("privacy", [{}, HIDING])
def test_merged_domains_hold_one_person(make_archive, privacy):
    records = {"merge_domains": ["physics.example.org", "*.example.net"]}
    archive = make_archive(records=records, privacy=privacy)
    archive.store(job(1, PHYSICS, 10), job(2, BIOLOGY, 1), job(3, "lee@elsewhere.org", 100))
    for user in (PHYSICS, BIOLOGY):
        assert json.loads(archive.visit(f"/usage?{RANGE}&format=json", user)[1])["total"]["core_hours"] == 11


@pytest.mark.parametrize("portal", [False, True])
def test_pseudonyms_keep_namesakes_apart_and_show_no_name(make_archive, portal):
    archive = make_archive(privacy=HIDING, records={"user_attributes": ["Portal", "Owner"]})

    def job_of(number, domain, time):
        names = {"Portal": "zquirk"} if portal else {}
        return job(number, f"{'gateway' if portal else 'zquirk'}@{domain}", time, Iwd="/home/zquirk", **names)

    archive.store(job_of(1, "physics.org", 10), job_of(2, "biology.org", 1), job_of(3, "Physics.org", 2))
    users = [f"zquirk@{domain}" for domain in ("physics.org", "biology.org")]
    store_pass(archive, [{"Owner": "zquirk", "User": user} for user in users], [{"name": user} for user in users])
    stored = {kind: [hit["_source"] for hit in archive.hits(kind)] for kind in ("jobs", "queue", "negotiators")}
    assert not any(
        word in json.dumps(stored).lower() for word in ("zquirk", "gateway", "physics", "biology", "@domain")
    )
    by_user = hours(archive)
    assert sorted(by_user.values()) == [1, 12]
    assert all({row["UserId"] for row in rows if "UserId" in row} == by_user.keys() for rows in stored.values())
    assert [hours(archive, "--user", user) for user in by_user] == [{user: by_user[user]} for user in by_user]
    assert json.loads(archive.visit(f"/usage?{RANGE}&format=json", users[0])[1])["total"]["core_hours"] == 12
    converter = archive.pipeline.converter
    assert [converter.convert_again("jobs", body, StoredVersion("", "", 0)).body for body in stored["jobs"]] == stored[
        "jobs"
    ]


def test_a_visitor_sees_no_namesakes_jobs(make_archive):
    archive = make_archive()
    archive.store(job(1, PHYSICS, 10, JobBatchName="quarks"), job(2, BIOLOGY, 1, JobBatchName="frogs"))
    store_pass(archive, [{"Owner": "lee", "User": BIOLOGY, "JobBatchName": "frogs"}], [{"name": BIOLOGY}])
    pages = [f"{page}{RANGE}" for page in ("/jobs?", "/usage?by=task&", "/user/lee?", "/why?user=lee&", "/job/2.0?")]
    pages += [f"/user/{PHYSICS}?{RANGE}", f"/user/{BIOLOGY}?{RANGE}", "/suggest?q=o", "/suggest?q=lee"]
    seen = {user: "".join(archive.visit(page, user)[1] for page in pages) for user in (PHYSICS, BIOLOGY, "lee")}
    assert {user: [task for task in ("quarks", "frogs") if task in text] for user, text in seen.items()} == {
        PHYSICS: ["quarks"],
        BIOLOGY: ["frogs"],
        "lee": [],
    }
    status, text = archive.visit("/user/lee", "lee")
    assert (status, "NAME@DOMAIN" in text, "biology" in text) == (403, True, False)
    assert archive.visit("/jobs", "lee")[0] == 403
    status, text = archive.visit("/user/lee")
    assert (status, PHYSICS in text, BIOLOGY in text) == (400, True, True)


def test_a_login_that_two_people_have_is_nobodys_even_if_one_goes_by_another_name(make_archive):
    archive = make_archive(records={"user_attributes": ["AcctGroupUser", "Owner"]})
    archive.store(job(1, PHYSICS, 1), job(2, BIOLOGY, 1, AcctGroupUser="lee2"))
    assert own_jobs(Archive.open(archive.config), "lee") is None


def test_a_queued_job_of_a_namesake_whom_the_archive_does_not_know_is_not_the_visitors(make_archive):
    archive = make_archive()
    archive.store(job(1, PHYSICS, 1))
    is_own = own_jobs(Archive.open(archive.config), "lee").name_test(archive.config)
    queued = bodies(job(2, PHYSICS, 1) + job(3, BIOLOGY, 1))
    assert list(map(is_own, queued)) == [True, False]
    assert all(map(Filter({"user": ["lee"]}).name_test(archive.config), queued))


def test_a_report_names_a_person_alike_in_the_queue_and_among_the_priorities(make_archive):
    archive = make_archive()

    def queued(user, **attributes):
        return {"Owner": user.partition("@")[0], "User": user, **attributes}

    jobs = [
        queued(PHYSICS),
        queued(BIOLOGY, AcctGroup="nice-user", AcctGroupUser="lee"),
        queued("ann@a.org", AcctGroupUser="alias"),
        queued("cms1@cms", CRAB_UserHN="bo", AcctGroupUser="cms1", AccountingGroup="analysis.bo"),
        *(queued(user, AcctGroupUser="shared") for user in ("cy@a.org", "di@a.org")),
        *(queued("gateway@a.org", AcctGroupUser=user) for user in ("ed", "flo")),
    ]
    names = [PHYSICS, f"nice-user.{BIOLOGY}", "alias@a.org", "analysis.bo@cms", "shared@a.org", "ed@a.org", "flo@a.org"]
    submitters = [{"name": name, "priority": float(number)} for number, name in enumerate(names, 1)]
    submitters[3]["accountinggroup"] = "analysis"
    store_pass(archive, jobs, submitters)
    priorities = {row[0]: row[3] for row in panel(archive, "negotiation", "users-priorities")}
    people = {PHYSICS: 1, BIOLOGY: 2, "ann@a.org": 3, "bo@cms": 4}
    assert priorities == people | {"shared@a.org": 5, "ed@a.org": 6, "flo@a.org": 7}
    assert {row[0] for row in panel(archive, "user", "tasks")} == {*people, "cy@a.org", "di@a.org", "gateway@a.org"}


def test_why_takes_each_persons_priority_and_names_them_as_their_jobs_do():
    def named(full_name, **fields):
        return {"UserName": full_name.partition("@")[0], "UserId": full_name, **fields}

    state = PoolSnapshot(START, people=People({"lee": {"physics.example.org", "biology.example.net"}}))
    priorities = {PHYSICS: 500, BIOLOGY: 9000, "unlisted.alias@a.org": 700}
    state.submitters = [Negotiator(**named(user, Priority=priority)) for user, priority in priorities.items()]
    running = [named(PHYSICS), named("ann@a.org", AcctGroupUser="alias", Group="unlisted")]
    state.running = [Queue(**jobs, Site="A", RunningCores=8) for jobs in running]
    text = low_priority(state, Queue(**named(BIOLOGY, Idle=5)), ["A"]).text
    assert f"priority of {BIOLOGY} is 9,000" in text
    assert f"{PHYSICS} (500), ann@a.org (700)" in text
