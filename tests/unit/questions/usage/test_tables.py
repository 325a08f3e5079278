"""The site's tables as spreadsheets save them, the prices, and which row a stored name belongs to."""

import re
from datetime import date

import pytest

from archiver.config import Config
from archiver.config.loading import load_config
from archiver.core.errors import UsageError
from archiver.doctor.tables import check_tables
from archiver.questions.filters import Filter
from archiver.questions.usage.sums import add_up
from archiver.questions.usage.tables import Tables, tables_of
from archiver.store.archive import Archive
from tests.runs import at, ran

PLAIN = 'project,Cost centre,allocation_core_hours\nStars,"Zoë, B",50000\nGenes,7,1250.5\n'


def files_with(directory, *contents):
    paths = [directory / f"{number}.csv" for number in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return paths


def read(directory, *contents, **settings):
    return Tables(Config(usage={"tables": files_with(directory, *contents)}, **settings))


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        (PLAIN, {}),
        (PLAIN.replace("\n", "\r\n").replace("50000", '"50,000"').encode("utf-8-sig"), {"encoding": "cp1252"}),
        (PLAIN.replace("\n", "\r").encode("cp1252"), {"encoding": "cp1252"}),
        (PLAIN.replace("50000", "5E+04") + "Total,,51250.5\n", {}),
        (
            "sep=;\nProject list;;\n\nProject ;COST-CENTRE;Allocation core hours;\n"
            "Stars;Zoë, B;50.000;\n;;;\nGenes;7;1.250,5",
            {},
        ),
        (
            "project\tcost_centre\tallocation_core_hours\nStars\tZoe\u0308, B\t50\xa0000\nGenes\t7\t1250,5\n".encode(
                "utf-16"
            ),
            {},
        ),
    ],
)
def test_each_saved_form_gives_the_same_rows(tmp_path, content, settings):
    rows = [
        (row.name, row.cells, row.allocation_core_hours) for row in read(tmp_path, content, **settings).rows("project")
    ]
    assert rows == [("Stars", {"cost_centre": "Zoë, B"}, 50_000), ("Genes", {"cost_centre": "7"}, 1250.5)]


@pytest.mark.parametrize("cell", ["2026-07-15", "15.07.2026", "7/15/26", "15/07/2026", "15-Jul-26", '"July 15, 2026"'])
def test_a_date_is_read_however_the_spreadsheet_spelt_it(tmp_path, cell):
    [row] = read(tmp_path, f"project,allocation_start\nStars,{cell}").rows("project")
    assert row.allocation_start == date(2026, 7, 15)


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        ([PLAIN + "Stars,9,\n"], "0.csv, line 4: the project 'Stars' is there twice, first on line 2"),
        (["group,pi\nCMS,a\ncms,b"], "line 3: the group 'cms' is there twice"),
        (["user,pi\nann@A.org,a\nann@a.org,b"], "line 3: the user 'ann@a.org' is there twice"),
        ([PLAIN, "user,cost centre\n"], "1.csv, line 1: the column 'cost centre' is in"),
        (["user,email\n", "user,E-mail\n"], "1.csv, line 1: the column 'E-mail' is in"),
        (["user,Group\n"], "would hide the group that usage has itself. Rename it, for example to user_group"),
        (["site,core hours\n"], "would hide the core_hours"),
        (["user,pi,PI\n"], "line 1: two columns are headed pi"),
        (["name,pi\nann,a"], "no line of headings that begins with user, project"),
        ([PLAIN.encode("cp1252")], 'line 2: this is not utf-8 text. Save it as "CSV UTF-8"'),
        (["user,pi\nann,Li, Wei"], "line 2: 'Wei' is in column 3, which has no heading"),
        (['user,pi\nann,"Li\nbob,Wei'], "line 2: this is not CSV"),
        (["user,pi\n,Li"], "line 2: the row names no user"),
        ([PLAIN.replace("50000", "50.000")], "line 2: allocation_core_hours is '50.000', which could mean 50 or 50000"),
        ([PLAIN.replace("50000", "-5")], "'-5', which cannot be read"),
        (["user,allocation_start\nann,7/1/2026"], "could mean 2026-01-07 or 2026-07-01"),
    ],
)
def test_an_unclear_table_is_refused_with_its_line(tmp_path, contents, words):
    with pytest.raises(UsageError, match=re.escape(words)):
        read(tmp_path, *contents)


def test_users_and_projects_may_each_have_addresses_and_files_on_one_subject_are_joined(tmp_path):
    tables = read(tmp_path, PLAIN, "project,email,country\nStars,a@x.org,CH", "user,email\nann,b@x.org")
    assert list(tables.keys) == ["cost_centre", "project_email", "country", "user_email"]
    assert tables.rows("project")[0].cells == {"cost_centre": "Zoë, B", "email": "a@x.org", "country": "CH"}
    assert (tables.key_named("COUNTRY").subject, tables.key_named("Country")) == ("project", None)


def test_doctor_names_a_bad_address_and_a_missing_file(tmp_path):
    [path] = files_with(tmp_path, 'user,email\nann,"""Li, A"" <a@x.org>; b@x.org c@x.org, ann li@x.org"\nbob,none')
    config = Config(usage={"tables": [path]}, state_dir=tmp_path)
    assert Tables(config).rows("user")[0].addresses == ["a@x.org", "b@x.org", "c@x.org", "ann li@x.org"]
    assert [finding.message.removeprefix(str(path)) for finding in check_tables(config)] == [
        " has 2 users: email",
        ", line 2: 'ann li@x.org' is no mail address",
        ", line 3: 'none' is no mail address",
    ]
    path.unlink()
    assert [finding.level for finding in check_tables(config)] == ["error"]


@pytest.mark.parametrize("privacy", [{}, {"pseudonymise": ["@people"], "key": "k" * 32}])
@pytest.mark.parametrize("has_namesakes", [False, True])
def test_a_row_is_found_by_what_answers_hold(make_archive, tmp_path, privacy, has_namesakes):
    contents = (
        "user,room\nann,1\nbob@a.org,2\ncy,3\ncy@b.org,4\ndan@b.org,5",
        "group,fund\nCMS,6",
        "project,pi\nann-lab,7",
    )
    archive = make_archive(usage={"tables": files_with(tmp_path, *contents)}, privacy=privacy)
    people = ["ann@a.org", "bob@a.org", "cy@a.org", "dan@a.org", *["cy@b.org"] * has_namesakes]
    options = {"AcctGroup": "Cms", "ProjectName": "ann-lab"}
    archive.store(
        *(
            ran(n, at("2025-11-02"), n, user=name.split("@")[0], User=name, **options)
            for n, name in enumerate(people, 1)
        )
    )
    reader = Archive.open(archive.config)

    def values(name):
        tables = tables_of(reader)
        rows = add_up(reader, Filter(), [tables.keys[name].subject]).rows
        return {sums["CoreHr"]: tables.value_of(tables.keys[name], key[0]) for key, sums in rows.items()}

    assert values("room") == {1: "1", 2: "2", 4: None} | ({3: None, 5: "4"} if has_namesakes else {3: "3"})
    assert ({*values("fund").values()}, {*values("pi").values()}) == ({"6"}, {"7"})


def test_prices_and_tables_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("CONDOR_ARCHIVER_USAGE_TABLES", "/a b.csv:/c.csv")
    monkeypatch.setenv("CONDOR_ARCHIVER_USAGE_CORE_HOUR_PRICE", "0.02")
    monkeypatch.setenv("CONDOR_ARCHIVER_USAGE_GPU_HOUR_PRICE", '{ "*" = 1, "*a100*" = 2, "NVIDIA A100" = 0 }')
    usage = load_config().usage
    assert (list(map(str, usage.tables)), usage.core_hour_price) == (["/a b.csv", "/c.csv"], 0.02)
    assert list(map(usage.gpu_price, ["nvidia a100", "NVIDIA A100-SXM4", "Tesla T4", None])) == [0, 2, 1, 1]
    for wrong in ("0,5", "-1", "nan", "{ A100 = true }", "{ A100"):
        monkeypatch.setenv("CONDOR_ARCHIVER_USAGE_GPU_HOUR_PRICE", wrong)
        with pytest.raises(UsageError, match=r"GPU_HOUR_PRICE: .*should be a number"):
            load_config()


def test_doctor_points_out_a_heading_that_nearly_has_a_meaning(tmp_path):
    config = Config(usage={"tables": files_with(tmp_path, "project,Allocation,PI\nStars,5,Ann\n")})
    assert "meant as allocation_core_hours" in str(list(check_tables(config)))
