"""A user who is no operator sees their own jobs and the pool's totals, on every page of the site."""

import json
import re

import pytest

from archiver.dashboards.catalogue import DASHBOARDS
from tests.dashboards import known_pool as known

RANGE = f"since={known.START}&until={known.START + 900}"
# The names of the users other than Ann, and of their tasks, steps, projects and jobs.
OTHERS = re.compile(r"cmsprod|ReqA|Reco\b|\bdan\b|run\.dag|\[red\]|stars|(?:prod|submit)\.example\.org#")


@pytest.fixture(scope="module")
def archive(make_module_archive):
    archive = make_module_archive()
    archive.store(ads=known.ads(), documents=known.documents())
    return archive


def answer(archive, address, user):
    status, text = archive.visit(f"{address}&format=json", user)
    assert status == 200, text
    return json.loads(text)


def others_in(archive, address, user):
    return set(OTHERS.findall(json.dumps(answer(archive, address, user))))


def panels(archive, address, user):
    [dashboard] = answer(archive, address, user)["dashboards"]
    return {panel["name"]: panel["rows"] for panel in dashboard["panels"]}


def test_no_dashboard_shows_a_user_anothers_names(archive):
    addresses = [f"/dashboard/{dashboard.name}?{RANGE}" for dashboard in DASHBOARDS]
    # The operator goes first, so that whatever is cached is theirs.
    seen_by_operator = {name for address in addresses for name in others_in(archive, address, "olga")}
    assert {"cmsprod", "ReqA", "[red]", "stars", "prod.example.org#"} <= seen_by_operator
    assert {address: names for address in addresses if (names := others_in(archive, address, "ann"))} == {}


@pytest.mark.parametrize(
    "address",
    [
        f"/jobs?{RANGE}",
        f"/jobs?{RANGE}&host=a1",
        f"/why?{RANGE}",
        f"/why?{RANGE}&user=ann",
        f"/site/{known.A}?{RANGE}",
        "/usage?by=user",
        "/usage?by=task,site",
        "/usage?by=project",
        "/suggest?q=r",
    ],
)
def test_no_other_question_shows_a_user_anothers_names(archive, address):
    assert others_in(archive, address, "olga")
    assert not others_in(archive, address, "ann")


@pytest.mark.parametrize(
    ("address", "status"),
    [("/job/3?", 200), ("/job/2?", 404), ("/task/ReqA?", 404), ("/user/cmsprod?", 403), ("/jobs?user=dan", 403)],
)
def test_a_user_can_open_only_their_own_jobs(archive, address, status):
    statuses = [archive.visit(f"{address}&format=json", user)[0] for user in ("olga", "ann")]
    assert statuses == [200, status]


def test_a_user_sees_their_own_figures_and_the_pools_totals(archive):
    overview = panels(archive, f"/?{RANGE}", "ann")
    assert overview["running-jobs"] == [[40 + 8 + 4]]
    assert [row[:2] for row in overview["users"]] == [["ann", 8]]

    def core_hours(key):
        return {row[key]: row["core_hours"] for row in answer(archive, f"/usage?by={key}", "ann")["rows"]}

    assert core_hours("user") == {"ann": 1}
    assert core_hours("site") == {known.A: 4 * (2 + 3), known.B: 1, known.LOCAL: 2}


def test_a_total_that_is_narrowed_to_anothers_task_is_no_longer_the_pools(archive):
    running = [panels(archive, f"/?{RANGE}&task=ReqA", user)["running-jobs"] for user in ("olga", "ann")]
    assert running == [[[40]], [[0]]]
