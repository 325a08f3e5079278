from collections import defaultdict

import pytest

from archiver.dashboards.catalogue import DASHBOARDS
from archiver.dashboards.catalogue import vocabulary as v
from archiver.dashboards.palette import GREEN, RED, Palette
from archiver.questions.measures import Is, count, total
from archiver.questions.report.panel import Column, PanelSource
from archiver.questions.usage.figures import AMOUNT_NAMES
from archiver.records.kinds import KINDS_IN_PASSES


@pytest.mark.parametrize(
    ("declare", "complaint"),
    [
        (lambda: total("x", "Runing"), r"'Runing'. Did you mean Running\?"),
        (lambda: v.share("x", "CpuTimeHr", "CorHr"), r"Did you mean CoreHr\?"),
        (lambda: count("x", Is("Outcom")), r"Did you mean Outcome\?"),
        (lambda: v.tile("x", v.JOBS, v.RUNNING), "on jobs, uses the unknown field 'Running'"),
        (lambda: v.tile("x", v.QUEUE_GROUPS.only(Is("site")), v.RUNNING), r"Did you mean Site\?"),
        (lambda: v.listing("x", v.JOBS, Column("UserNam", "User")), r"Did you mean UserName\?"),
    ],
)
def test_an_unknown_field_is_refused_when_it_is_declared(declare, complaint):
    with pytest.raises(ValueError, match=complaint):
        declare()


def test_documents_take_only_the_filters_that_they_have_a_field_for():
    assert PanelSource("slots", "").filters == ["site"]


def test_one_label_means_one_thing():
    """Within a dashboard, and for finished jobs in all of them."""
    meanings = defaultdict(set)
    same_as_on_jobs = {value.label: value for value in (v.FINISHED, v.FAILURES)}  # the ledger counts a job at its end
    for dashboard in DASHBOARDS:
        for panel in dashboard.panels:
            is_gauge = panel.rows.kind in KINDS_IN_PASSES
            for value in panel.values:
                meaning = "" if is_gauge else panel.rows.kind, value.of, value.per, value.factor
                if panel.rows.is_ledger and value.label in same_as_on_jobs:
                    meaning = "jobs", same_as_on_jobs[value.label].of, None, 1
                meanings[dashboard.name if is_gauge else "", value.label, panel.unit].add(meaning)
    assert {label: each for label, each in meanings.items() if len(each) > 1} == {}


def test_no_panel_on_jobs_passes_its_hours_off_as_a_periods():
    hours = {name for name in AMOUNT_NAMES if name.endswith(("Hr", "Badput"))} | {"Badput"}
    on_jobs = [
        (panel, value)
        for dashboard in DASHBOARDS
        for panel in dashboard.as_saved(False).panels
        for value in panel.values
        if panel.rows.kind == "jobs" and value.of.operation == "sum" and value.of.field in hours
    ]
    assert on_jobs
    for panel, value in on_jobs:
        assert not panel.over_time, panel.title
        assert (panel.unit or value.label).startswith("Whole-job "), panel.title
        assert panel.by or panel.title.startswith("Whole-job "), panel.title


def test_success_is_green_whatever_took_green_before():
    palette = Palette()
    assert palette.colours(["a", "b", "c"])[2] == GREEN
    assert palette.colours(["c", "Success"])[1] == GREEN


def test_red_is_kept_for_what_is_held_or_has_failed():
    assert Palette().colours([*"abcdefgh", "Held"]).index(RED) == 8
    assert RED not in Palette().colours(list("abcdefgh"))
