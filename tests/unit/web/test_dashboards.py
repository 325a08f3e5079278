"""What the site's dashboards put first, and where their links lead."""

import re
from collections import Counter
from html import unescape
from urllib.parse import quote

import pytest

from archiver.dashboards.palette import RED
from archiver.ingest.sampling.queue import summarise
from archiver.ingest.sampling.sample import Sample, pass_documents
from tests.dashboards import known_pool as known
from tests.runs import ran

RANGE = f"since={known.START}&until={known.START + 900}"
ODD_TASK = 'a/b&c="<i>" é'
LINKS = {"task": {"<Tickets>": "https://tickets.example.org/?q={name}&open=1"}}


@pytest.fixture(scope="module")
def archive(make_module_archive):
    archive = make_module_archive(links=LINKS)
    archive.store(ran(9, known.START - 3599, 1, JobBatchName=ODD_TASK), ads=known.ads(), documents=known.documents())
    return archive


def page(archive, path):
    status, text = archive.visit(f"{path}{'&' if '?' in path else '?'}{RANGE}")
    assert status == 200, text
    return text


def test_a_figure_has_its_scale(archive):
    assert "176 <small>of 250 cores</small>" in page(archive, "/")
    printed = archive.run("report", "gpus", "--since", known.START, "--until", known.START + 900).stdout
    assert re.search(r"^GPUs claimed +8 +of 10 GPUs", printed, re.MULTILINE)


def test_a_site_opens_with_production_and_analysis_and_their_means(archive):
    text = page(archive, f"/site/{known.A}")
    parts = ("160 <small>of 160 cores in use", "Analysis now", "Production, mean", "Why is this site full")
    assert sorted(parts, key=text.index) == list(parts)


@pytest.mark.parametrize("path", ["/task/ReqA", "/dashboard/production"])
def test_a_subtasks_link_keeps_its_task(archive, path):
    link = unescape(re.search(r'href="([^"]*)">Reco<', page(archive, path))[1])
    text = archive.visit(link)[1]
    assert "<h1>Task ReqA</h1>" in text
    assert re.findall(r'class="chip".*?</small> (\w+)', text) == ["Reco"]


def test_a_page_has_the_sites_own_links_with_the_name_encoded(archive):
    url = "https://tickets.example.org/?q=a%2Fb%26c%3D%22%3Ci%3E%22%20%C3%A9&amp;open=1"
    assert f'<a href="{url}" rel="noreferrer">&lt;Tickets&gt;</a>' in page(archive, f"/task/{quote(ODD_TASK)}")
    assert "tickets.example.org" not in page(archive, f"/site/{known.A}")


def test_held_is_red_in_bars_too(archive):
    bars = page(archive, "/dashboard/factories").partition('id="pilots-by-site"')[2]
    assert re.findall(r'fill="(#\w+)"', bars)[2] == RED


def test_of_forty_schedds_the_silent_the_full_and_the_busy_one_come_first_and_are_red(make_archive, tmp_path):
    names = [f"ap{number:02}" for number in range(40)]
    sample = Sample(known.START, 180, schedd_pools=dict.fromkeys(names, "cm"), silent_schedds=["ap39"])
    sample.add_missing("queue", "ap39", "timed out")
    for number, name in enumerate(names[:-1]):
        queue = summarise(Counter(), name, "cm", {})
        queue.statistics = {
            "TotalRunningJobs": 1000 - number,
            "PercentOfJobLimit": 100 if name == "ap37" else 50,
            "RecentDaemonCoreDutyCycle": 0.969 if name == "ap20" else 0.1,
        }
        sample.add("queue", name, queue)
    archive = make_archive()
    archive.store(documents=pass_documents([sample], known.START, 180))
    archive.run("report", "schedds", "--until", known.START + 1, "--html", tmp_path / "page.html")
    rows = (tmp_path / "page.html").read_text().partition("<h2>Schedds now")[2].split("<tr")[2:6]
    shown = [(re.search(r">(ap\d+)<", row)[1], re.findall(r'trouble"[^>]*>([^<]+)', row)) for row in rows]
    assert shown == [("ap39", ["1"]), ("ap37", ["100%"]), ("ap20", ["96%", "0.97"]), ("ap00", [])]
