"""What a project's leader sees on the site, and that an answer says when it is narrowed to the visitor's jobs."""

import csv
import io
import json
import re
from html import unescape

import pytest

from tests.lab.memory.archive import OPERATOR
from tests.lab.site import USER_HEADER
from tests.runs import at, ran

START = at("2025-11-02")
PROJECTS = """project,department,contact,email,leaders,allocation_core_hours
Stars,Physics,c@secret.org,z@secret.org,ann; pat@a.org; cy,1000
Genes,Biology,,,bob,
"""
RANGE = "since=2025-11-01&until=2025-12-01"


@pytest.fixture(scope="module")
def archive(make_module_archive, tmp_path_factory):
    projects, users = (tmp_path_factory.mktemp("tables") / name for name in ("projects.csv", "users.csv"))
    projects.write_text(PROJECTS)
    users.write_text("user,room\nann,R1\nbob,R2\n")
    web = {"user_header": USER_HEADER, "operators": [OPERATOR], "max_jobs": 4, "cache": "1h"}
    archive = make_module_archive(usage={"tables": [projects, users]}, web=web)
    jobs = [
        ("ann@a.org", "Stars"),
        ("bob@a.org", "Stars"),
        ("cy@a.org", "Stars"),
        ("bob@a.org", "Genes"),
        ("cy@b.org", "Genes"),
    ]
    archive.store(
        *(
            ran(n, START, 2**n, user=name.split("@")[0], User=name, ProjectName=project)
            for n, (name, project) in enumerate(jobs)
        )
    )
    archive.update_ledger()
    return archive


def text_of(archive, address, user):
    status, text = archive.visit(address, user)
    assert status == 200, text
    return text


def usage(archive, query, user):
    """Return the total, and to whose jobs the answer is narrowed. The page, the JSON and the CSV must agree."""
    page, data, table = (text_of(archive, f"/usage?{query}&format={form}", user) for form in ("html", "json", "csv"))
    data, rows = json.loads(data), list(csv.DictReader(io.StringIO(table)))
    total, owner = data["total"]["core_hours"], data.get("only_jobs_of")
    assert sum(float(row["core_hours"]) for row in rows) == total
    assert {row.get("only_jobs_of") for row in rows} <= {owner}
    assert ("Only your own jobs" in page) == ("Only your own jobs." in data["warnings"]) == bool(owner)
    return total, owner


@pytest.mark.parametrize(
    ("user", "query", "total", "is_narrowed"),
    [
        ("ann", "project=Stars", 7, False),
        ("ann", "where=project=Stars", 7, False),
        ("ann@a.org", "project=Stars&by=week,site&where=department=physics&finished-only=1", 7, False),
        ("pat@a.org", "project=Stars", 7, False),  # a leader need have no jobs
        ("cy@a.org", "project=Stars", 4, True),  # two people have the name that the table gives
        ("bob", "project=Stars", 2, True),
        ("ann", "project=Stars&by=task", 1, True),
        ("ann", "project=Stars&by=room", 1, True),
        ("ann", "by=department", 1, True),
        ("ann", "by=site&where=department=Biology", 0, True),
        ("ann", "by=site", 31, False),
        (OPERATOR, "by=contact&where=room=R2", 10, False),
    ],
)
def test_a_leader_sees_their_whole_project_and_nothing_else(archive, user, query, total, is_narrowed):
    assert usage(archive, query, user) == (total, user if is_narrowed else None)


@pytest.mark.parametrize(
    ("user", "query", "total"),
    [
        ("pat@b.org", "project=Stars", 0),
        ("ann@b.org", "project=Stars", 0),
        ("ann", "project=Genes", 0),
        ("ann", "project=Stars&project=Genes", 1),
        ("ann", "project=Stars&where=project=Genes", 1),
    ],
)
def test_anothers_project_is_as_absent_as_a_misspelt_one(archive, user, query, total):
    status, page = archive.visit(f"/usage?{query}", user)
    assert (status, "You have no jobs of the project" in page, "Did you mean" in page) == (404, True, False)
    data = json.loads(text_of(archive, f"/usage?{query}&format=json", user))
    assert (data["total"]["core_hours"], data["only_jobs_of"]) == (total, user)


def test_the_link_to_all_members_keeps_the_month(archive):
    page = text_of(archive, "/usage?month=2025-11&project=Stars&by=task", "ann")
    link = re.search('only your own jobs in the project. <a href="([^"]*)"', page)[1]
    assert unescape(link) == "/project?month=2025-11&project=Stars"


def test_a_leader_finds_the_members_from_the_menu_and_from_a_dashboard(archive):
    dashboard = text_of(archive, f"/dashboard/efficiency?project=Stars&{RANGE}", "ann")
    assert re.search(r'<a href="/project/Stars"[^>]*>Project Stars</a>', dashboard)
    assert "bob" not in dashboard
    link = re.search('only your own jobs in the project. <a href="([^"]*)"', dashboard)[1]
    page = text_of(archive, unescape(link), "ann")
    assert all(text in page for text in (">bob@a.org<", ">cy@a.org<", "1,000"))
    assert "Stars,2025-01-01" in text_of(archive, f"/usage?project=Stars&{RANGE}&table=allocations&format=csv", "ann")
    assert not re.findall("Genes|cy@b.org|secret|/user/bob|only your own", page)


@pytest.mark.parametrize("query", ["by=email", "by=contact", "where=leaders=bob", "where=user=cy", "user=bob"])
def test_a_leader_gets_no_address_and_no_members_own_page(archive, query):
    assert archive.visit(f"/usage?project=Stars&{query}", "ann")[0] == 403


def test_other_downloads_say_that_they_are_narrowed(archive):
    assert json.loads(text_of(archive, f"/jobs?project=Stars&{RANGE}&format=json", "ann"))["only_jobs_of"] == "ann"
    for user, owners in (("ann", ["ann"]), (OPERATOR, [None] * 3)):
        table = text_of(archive, f"/jobs?project=Stars&{RANGE}&format=csv", user)
        assert [row.get("only_jobs_of") for row in csv.DictReader(io.StringIO(table))] == owners


def test_only_what_the_ledger_cannot_answer_is_too_large(archive):
    assert [archive.visit(f"/usage?{RANGE}&by={key}&format=json")[0] for key in ("department", "task")] == [200, 400]


def test_an_edit_shows_at_once_and_a_broken_table_tells_a_visitor_nothing(archive):
    table = archive.config.usage.tables[0]
    assert usage(archive, "project=Stars", "ann") == (7, None)
    try:
        table.write_text(PROJECTS.replace("ann;", ""))
        assert usage(archive, "project=Stars", "ann") == (1, "ann")
        table.write_text(PROJECTS + "Genes,Twice\n")
        status, text = archive.visit("/usage?project=Stars", "ann")
        assert (status, "Genes" in text, archive.visit("/why", "ann")[0]) == (503, False, 200)
    finally:
        table.write_text(PROJECTS)
