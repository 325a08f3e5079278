"""`job` and `why` on the jobs that wait in a real pool, against `condor_q -better-analyze`."""

import html
import re
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from archiver.condor import just_ended
from archiver.condor.collector import find_daemons
from archiver.config import Config
from archiver.core.workers import call_isolated
from archiver.demo.server import free_port
from archiver.ingest.live import reader
from archiver.questions.filters import Filter
from archiver.questions.job.question import JobSearch
from archiver.questions.live import look_up
from archiver.questions.why.question import why_waiting
from archiver.questions.why.wording import why_blocks
from archiver.questions.wording import answer_json
from archiver.records.erasures import Erasure
from archiver.records.live import QueueId
from archiver.store.archive import Archive
from archiver.store.client import Client
from archiver.store.shared_documents import add_erasures
from tests.lab import run_cli, wait_until
from tests.lab.site import Site

SETTINGS = [
    "GROUP_NAMES = group_a\nGROUP_QUOTA_group_a = 1\nLICENSE_LIMIT = 1\nMACHINE_RESOURCE_Tokens = 1",
    "CLAIM_PARTITIONABLE_LEFTOVERS = false",  # or the schedd itself starts jobs beyond the quota
    'START = MY.Cpus >= 0 && TARGET.Team =!= "outsiders"',
]
SLEEP = "executable = /bin/sleep\narguments = 900\ntransfer_executable = false\n"
DOUBLING = "+A0 = 1\n" + "".join(f"+A{n + 1} = A{n} + A{n}\n" for n in range(40))
JOBS = {
    "limit": "concurrency_limits = license\nqueue 3",
    "quota": "accounting_group = group_a\naccounting_group_user = annika\nqueue 3",
    "clause": 'requirements = Memory > 1 && Machine == "annika.example.org"\naccounting_group_user = annika\nqueue 2',
    "start": '+Team = "outsiders"\naccounting_group_user = meek\nqueue 2',
    "held": f'hold = true\nenvironment = "PIN=hunter22"\narguments = --token=hunter22\n{DOUBLING}+DESIRED_Sites = A40',
    "first": "accounting_group_user = meek",
}


@pytest.fixture(scope="module")
def lab(make_module_pool, pool, server, make_prefix, tmp_path_factory):
    """Sampled once with five cores free. Then `vip` fills the pool, and it is sampled beside an idle pool."""
    own, directory = make_module_pool(1, config=SETTINGS), tmp_path_factory.mktemp("queued")
    (schedd,), roomy, full = own.schedds, make_prefix(), make_prefix()

    def submit(name, text):
        return own.submit(schedd, f"{SLEEP}batch_name = {name}\n{text}")

    def await_accounting(name, condition):
        constraint = f'MyType == "Accounting" && Name == "{name}" && {condition}'
        wait_until(lambda: own.run("condor_status", "-any", "-constraint", constraint, "-af", "Name"), 60, name, 0.5)

    def sample(prefix, *pools):
        options = ["--url", server.url, "--index-prefix", prefix, "--state-dir", directory / prefix]
        result = run_cli("run", "--once", *(word for each in pools for word in ("--pool", each)), *options)
        server.refresh(f"{prefix}-*")
        return result.status

    def connect(prefix, **settings):
        return Archive.open(Config.model_validate({"url": server.url, "index_prefix": prefix, **settings}))

    ids = {name: submit(name, text) for name, text in JOBS.items()}
    own.run("condor_userprio", "-setfactor", "meek@localhost", "100000")
    await_accounting("group_a", "ResourcesUsed == 1")
    await_accounting("meek@localhost", "ResourcesUsed == 1 && PriorityFactor > 99999")
    rejected = 'JobStatus == 1 && LastRejMatchReason =!= undefined && JobBatchName != "quota"'
    wait_until(lambda: len({job["ClusterId"] for job in schedd.queue(rejected, "ClusterId")}) == 3, 60, interval=0.5)
    assert sample(roomy, own.address) == 0
    reverse = schedd.run("condor_q", "-better-analyze", "-reverse", "-machine", "slot1@localhost", f"{ids['start']}.0")
    submit("vip", "accounting_group_user = vip\nrequest_cpus = 5\nqueue 2")
    await_accounting("vip@localhost", "ResourcesUsed == 1")
    wait_until(lambda: own.run("condor_status", "-constraint", "Cpus == 0", "-af", "Name"), 60, interval=0.5)
    ids["meek"] = submit("meek", "accounting_group_user = meek\nqueue 2")
    sample(full, own.address, pool.address)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONDOR_CONFIG", "ONLY_ENV")
        patch.setenv("TMPDIR", str(directory))
        yield SimpleNamespace(
            pool=own,
            reverse=reverse,
            schedd=schedd,
            ids=ids,
            roomy=roomy,
            full=full,
            sample=sample,
            connect=connect,
            url=server.url,
        )


def why(lab, prefix, names, **settings):
    return why_waiting(lab.connect(prefix, **settings), Filter(names), None)


def job(lab, job_id, names=None, **settings):
    archive = lab.connect(lab.full, pool=[lab.pool.address], **settings)
    return JobSearch(archive, Filter(names or {}), job_id, only_failed=False).answer(10)


def analysis(lab, job_id):
    return lab.schedd.run("condor_q", "-better-analyze", job_id)


def test_snapshots_alone_name_the_limit_and_the_quota(lab):
    found = {each.reason: each for each in why(lab, lab.roomy, {"task": list(JOBS)}).reasons}
    assert {name: each.jobs for name, each in found.items()} == {
        "concurrency_limit": 2,
        "group_quota": 2,
        "no_match": 4,
        "held": 1,
    }
    limit = found["concurrency_limit"].figures["limit"]
    assert f"concurrency limit {limit} reached" in analysis(lab, f"{lab.ids['limit']}.1")
    assert found["group_quota"].figures == {"group": "group_a", "quota": 1, "used": 1}


def test_with_a_pool_why_names_the_clauses_that_condor_q_does(lab):
    options = ["--url", lab.url, "--index-prefix", lab.roomy, "--pool", lab.pool.address, "--json"]
    owner = lab.schedd.queue("true", "Owner")[0]["Owner"]
    found = {each["reason"]: each for each in run_cli("why", "--user", owner, *options).json()["reasons"]}
    assert {name: found[name]["jobs"] for name in found.keys() - {"held"}} == dict.fromkeys(
        ["concurrency_limit", "group_quota", "requirements", "start"], 2
    )
    unmet = r"(?m)^\[\d+\] +0  +(?:0  )?(.*)"  # 25 has a second column of counts
    assert found["requirements"]["figures"]["clause"] in re.findall(unmet, analysis(lab, f"{lab.ids['clause']}.0"))
    assert found["start"]["figures"]["clause"].replace("=!=", "isnt") in re.findall(unmet, lab.reverse)


def test_a_reason_links_to_the_page_of_one_of_its_jobs(lab):
    with Site("--url", lab.url, "--index-prefix", lab.roomy, "--pool", lab.pool.address) as site:
        [link] = re.findall(r'One of them is job <a href="([^"]+)"', site.get("/why?task=clause").text)
        page = site.get(html.unescape(link)).text
    assert (f"Job {lab.ids['clause']}.0" in page, "Why it waits: Requirements" in page) == (True, True)


def test_a_low_priority_is_named_and_another_pools_free_slots_do_not_count(lab):
    answer = why(lab, lab.full, {"user": ["meek"], "task": ["first", "meek"]})
    assert (answer.queue.running, answer.queue.idle) == (1, 2)
    full, low = answer.reasons
    assert (full.reason, full.jobs, full.figures["cores"]) == ("sites_full", 2, 8)
    assert [site.cores for site in answer.sites] == [8]
    assert (low.reason, low.jobs, "vip" in [each.user for each in low.figures["users"]]) == ("low_priority", None, True)
    theirs = re.search(r"meek@localhost +([\d.]+)", lab.pool.run("condor_userprio", "-flat"))[1]
    assert low.figures["priority"] == pytest.approx(float(theirs), rel=0.02)
    discreet = why_waiting(lab.connect(lab.full), Filter({"user": ["meek"]}), None, names_others=False)
    assert ("low_priority" in str(discreet), "vip" in str(discreet)) == (True, False)


def test_job_shows_an_idle_a_running_and_a_held_job_to_several_threads(lab):
    ids = [f"{lab.ids['limit']}.2", f"{lab.ids['first']}.0"]
    with ThreadPoolExecutor() as threads:
        idle, running = threads.map(lambda job_id: job(lab, job_id), ids)
    assert "LastRejMatchReason" not in lab.schedd.queue(f"ClusterId == {lab.ids['limit']} && ProcId == 2")[0]
    assert (idle.queue.status, [each.reason for each in idle.queue.reasons]) == ("Idle", ["concurrency_limit"])
    assert (idle.queue.match.accept_job, idle.queue.match.have_room) == (1, 0)
    assert (running.queue.status, running.job.last_run.host) == ("Running", "localhost")
    held = run_cli("job", lab.ids["held"], "--url", lab.url, "--index-prefix", lab.full, "--pool", lab.pool.address)
    assert re.search(r"held for .*code 15: it was submitted on hold", held.stdout, re.DOTALL)
    assert f"condor_release -name {lab.schedd.name} {lab.ids['held']}.0" in held.stdout
    assert ("--token=[redacted]" in held.stdout, "hunter22" in held.stdout) == (True, False)


def test_a_cluster_lists_its_jobs_and_the_filter_restricts_the_look_up(lab):
    cluster = str(lab.ids["quota"])
    assert [row.status for row in job(lab, cluster, {"user": ["annika"]}).queued] == ["Running", "Idle", "Idle"]
    hidden = job(lab, cluster, {"user": ["meek"]})
    assert (hidden.job, hidden.queued, hidden.choices, hidden.pool_problems) == (None, [], [], [])


def test_a_large_cluster_is_counted_whole_without_evaluating_its_jobs(lab):
    """The doubling would take the schedd days. It counts the jobs of the scheduler universe apart."""
    text = f"{SLEEP}universe = scheduler\nrequirements = false\n{DOUBLING}+DESIRED_Sites = A40\nqueue 130"
    cluster = lab.pool.submit(lab.schedd, text)
    held = [f"{cluster}.{proc}" for proc in (0, 64, 129)]
    lab.schedd.run("condor_hold", *held)
    answer, one = job(lab, str(cluster)), job(lab, f"{cluster}.1")
    lab.schedd.run("condor_rm", str(cluster))
    assert (answer.queued_totals, len(answer.queued)) == ({"Idle": 127, "Held": 3}, 100)
    assert [row.id.split("#")[1] for row in answer.queued if row.status == "Held"] == held
    assert [each.reason for each in one.queue.reasons] == ["needs_no_slot"]


def test_a_sites_own_resource_is_compared_with_all_that_the_slot_has(lab):
    cluster = lab.pool.submit(lab.schedd, f"{SLEEP}request_tokens = $(n)\nqueue n in (1, 2)")
    fits, too_many = (job(lab, f"{cluster}.{proc}").queue.match for proc in (0, 1))
    theirs = analysis(lab, f"{cluster}.1")
    lab.schedd.run("condor_rm", str(cluster))
    assert (fits.accept_job, too_many.accept_job) == (1, 0)
    assert too_many.obstacle.text in re.findall(r"(?m)^\[\d+\] +0  (.*)", theirs)


def test_a_job_that_was_just_removed_is_found_in_a_bounded_part_of_the_history(lab, monkeypatch):
    """No snapshot has seen these jobs, and they never ran."""
    cluster = lab.pool.submit(
        lab.schedd, f"{SLEEP}{DOUBLING}+DESIRED_Sites = A40\nhold = $(n)\nqueue n in (true, false)"
    )
    for proc in (0, 1):
        lab.schedd.run("condor_rm", f"{cluster}.{proc}")
        wait_until(lambda proc=proc: not lab.schedd.queue(f"ClusterId == {cluster} && ProcId == {proc}", "ProcId"), 60)
    owner = lab.schedd.history(f"ClusterId == {cluster}", "Owner")[0]["Owner"]
    flags = ["--url", lab.url, "--index-prefix", lab.full, "--pool", lab.pool.address]
    with Site(*flags, user_header="X-Remote-User") as site:
        held, idle, never = (site.get(f"/job/{cluster}.{proc}", owner) for proc in range(3))
        stranger = site.get(f"/job/{cluster}.0", "ann")
    assert [reply.status for reply in (held, idle, never, stranger)] == [200, 200, 404, 404]
    assert re.search("removed while it was held.*its record is on its way", held.text, re.DOTALL)
    assert "removed before it ever ran" in idle.text
    assert [row.status for row in job(lab, str(cluster)).queued] == ["Removed", "Removed"]

    def procs_found():
        [schedd] = find_daemons(lab.pool.address)
        return [ad["ProcId"] for ad in just_ended.just_ended(schedd, QueueId(None, cluster, None).includes, 10)]

    monkeypatch.setattr(just_ended, "MAX_RECORDS", 1)
    assert call_isolated(procs_found, 60) == [1]


def test_the_privacy_rules_hold_for_a_queued_job(lab):
    global_id = lab.schedd.queue(f"ClusterId == {lab.ids['clause']}", "GlobalJobId")[0]["GlobalJobId"]
    answer = job(lab, global_id, {"user": ["annika"]}, privacy={"pseudonymise": ["@people"], "key": "k"})
    assert re.fullmatch(r'Machine == "anon-\w+\.example\.org"', answer.queue.reasons[0].figures["clause"])
    assert "annika" not in str(answer_json(answer))
    answer = job(lab, global_id, privacy={"drop": ["Requirements"]})
    assert (answer.queue.reasons[0].reason, "example.org" in str(answer)) == ("requirements", False)


def test_an_erased_users_queued_job_is_not_shown(lab, prefix):
    archive = lab.connect(prefix, pool=[lab.pool.address])
    add_erasures(Client(archive.config), [Erasure.of("meek", int(time.time()))])
    found = look_up(archive, [QueueId(None, lab.ids[name], 0) for name in ("first", "held")])
    assert [each.document["Task"] for each in found.jobs] == ["held"]


def test_a_large_pool_is_sampled(lab, monkeypatch):
    slot = 'MyType = "Machine"\nName = "slot1@wn{0}"\nMachine = "wn{0}"\nMyAddress = "<{1}>"\nRequirements = false'
    lab.pool.advertise("\n\n".join(slot.format(n, lab.pool.address) for n in range(600)), "UPDATE_STARTD_AD")
    monkeypatch.setattr(reader, "MAX_SLOTS", 100)
    slots = call_isolated(lambda: reader.read_slots(lab.pool.address, set()), 60)
    assert slots.is_sample
    assert 25 < len(slots.ads) < 400


def test_a_collector_that_is_down_comes_first(lab, make_prefix):
    prefix, nowhere = make_prefix(), f"127.0.0.1:{free_port()}"
    lab.sample(prefix, nowhere)
    sampled = why(lab, prefix, {"user": ["meek"]})
    for answer in (sampled, why(lab, lab.full, {"user": ["meek"]}, pool=[nowhere])):
        assert answer.collectors_down == [nowhere]
        assert next(why_blocks(answer, prefix, is_now=True)).text.startswith(f"The collector {nowhere} d")


def test_a_collector_that_is_down_is_named_without_a_snapshot_and_not_beside_its_spare(lab, server, prefix):
    server.request("PUT", f"/{prefix}-jobs-undated")
    nowhere, held = f"127.0.0.1:{free_port()}", [QueueId(None, lab.ids["held"], 0)]
    assert why(lab, prefix, {"user": ["meek"]}, pool=[nowhere]).collectors_down == [nowhere]
    found = look_up(lab.connect(prefix, pool=[f"{nowhere},{lab.pool.address}"]), held)
    assert (len(found.jobs), found.silent_collectors, found.problems) == (1, {}, [])


def test_a_schedd_that_hangs_is_given_up_and_then_left_alone(lab):
    lab.schedd.stop()
    try:
        first = job(lab, "1.0")
    finally:
        lab.schedd.cont()
    second = job(lab, "1.0")
    assert [(bool(each.as_of), each.just_ended) for each in (first, second)] == [(True, False)] * 2
    assert f"Schedd {lab.schedd.name} did not answer: " in first.pool_problems[0]
    assert "is left alone for" in second.pool_problems[0]


def test_a_schedd_that_was_shut_down_is_named(lab):
    lab.pool.run("condor_off", "-fast", "-subsystem", lab.schedd.local_name.upper())
    wait_until(lambda: not lab.pool.run("condor_status", "-schedd", "-af", "Name").strip(), 60, interval=0.5)
    problem = f"Schedd {lab.schedd.name} may be down: its collector does not list it now."
    assert job(lab, "1.0").pool_problems == [problem]
    assert problem in why(lab, lab.full, {"user": ["meek"]}, pool=[lab.pool.address]).caveats
