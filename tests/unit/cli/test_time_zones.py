"""Every command and page reads typed dates in the site's time zone, which a reader learns from the archive."""

import json
import re

import pytest

from archiver.core.errors import UsageError
from archiver.upkeep.site_settings import record_daemon_settings
from tests.runs import at, ran

NOVEMBER = ["--since", "2025-11-01", "--until", "2025-12-01"]
# In Tokyo, November begins on 31 October at 15:00 UTC, and ends on 30 November at 15:00 UTC.
RECORDS = [
    ran(1, at("2025-10-31T13:00"), 1, cores=1),
    ran(2, at("2025-10-31T16:00"), 1, cores=2),
    ran(3, at("2025-10-31T18:00"), 1, cores=4),
    ran(4, at("2025-11-30T16:00"), 1, cores=8),
]


@pytest.fixture(scope="module")
def archive(make_module_archive):
    """An archive whose daemon has the zone. The commands that ask it have no configuration."""
    archive = make_module_archive(time_zone="Asia/Tokyo")
    record_daemon_settings(archive.pipeline, force=False)
    archive.store(*RECORDS)
    archive.update_ledger()
    return archive


def test_query_takes_the_recorded_zone_unless_another_is_chosen(archive):
    def months(*options, **settings):
        rows = archive.rows("--group-by", "month", "--fields", "CoreHr", *NOVEMBER, *options, **settings)
        return [tuple(row.values()) for row in rows]

    assert months() == [("2025-11", 2, 6)]
    assert months("--time-zone", "utc") == months(env={"CONDOR_ARCHIVER_TIME_ZONE": "UTC"}) == [("2025-11", 1, 8)]


def test_job_and_verify_take_the_same_jobs(archive, tmp_path):
    (history := tmp_path / "history").write_text("".join(RECORDS))
    ads = archive.run("job", "--long", *NOVEMBER).stdout
    assert sorted(re.findall(r"^ClusterId = (\d)", ads, re.MULTILINE)) == ["2", "3"]
    assert archive.json("verify", history, *NOVEMBER)["sources"][0]["checked"] == 2


def test_usage_covers_the_same_seconds_by_month_by_dates_and_on_the_site(archive):
    answers = [archive.json("usage", *period) for period in (NOVEMBER, ["--month", "2025-11"])]
    periods = ("month=2025-11", "since=2025-11-01&until=2025-12-01&tz=local")
    answers += [json.loads(archive.visit(f"/usage?{period}&format=json")[1]) for period in periods]
    assert [answer["total"]["core_hours"] for answer in answers] == [6] * 4


def test_report_covers_those_seconds_too(archive):
    (answer,) = archive.json("report", "usage", *NOVEMBER)["dashboards"]
    assert (answer["since"], answer["until"]) == ("2025-10-31T15:00:00Z", "2025-11-30T15:00:00Z")


def test_the_sites_form_holds_the_times_as_the_site_reads_them(archive):
    _, page = archive.visit("/usage?since=2025-10-31T15:00Z&until=2025-12-01")
    assert re.findall(r'"date" name="\w+" value="(.*?)"', page) == ["2025-11-01", "2025-11-30"]
    _, page = archive.visit("/jobs?since=2025-10-31T15:00Z&until=2025-12-01")
    assert re.findall(r'"datetime-local" name="\w+" value="(.*?)"', page) == ["2025-11-01T00:00", "2025-12-01T00:00"]


@pytest.mark.parametrize(
    "words",
    [
        "usage --month 2025-13",
        "query --time-zone Mars",
        "report --since 2025-11-31",
        "job --since 2025-11-02 --until 2025-11-01",
        "why --user ann --at noon",
        "reprocess --until never",
    ],
)
def test_a_bad_date_is_refused_before_any_request(archive, words, monkeypatch):
    monkeypatch.setattr(archive.server, "_answer", lambda *_, **__: pytest.fail("a request was sent"))
    with pytest.raises(UsageError):
        archive.run(*words.split())
