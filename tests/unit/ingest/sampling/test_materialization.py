"""Clusters with late materialisation, in the states that a test pool does not show readily."""

import pytest

from archiver.classad.model import RawAd
from archiver.config import Config
from archiver.ingest.sampling.queue import sample_queue
from archiver.records.jobs.normalise import Normaliser

CLUSTER = 'ClusterId = 7\nOwner = "annika"\nJobStatus = 1\nTotalSubmitProcs = 90\nJobMaterializeNextProcId = 40\n'


def rows(text, **settings):
    normaliser, clusters = Normaliser(Config(**settings)), [RawAd(CLUSTER + text, "ap")]
    sample = sample_queue(normaliser, [], "ap", "cm", 0, clusters, {"MAX_JOBS_PER_SUBMISSION": "30"}.get)
    return [row.fields() for row in sample.queue if row.level == "unmaterialized"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("JobsPresent = 30", [("MAX_JOBS_PER_SUBMISSION", 50)]),
        ("JobsPresent = 29", [("schedd", 50)]),
        ("JobMaterializeMaxIdle = 5\nJobsIdle = 2\nJobsHeld = 3", [("max_idle", 50)]),
        (
            "JobMaterializeMaxIdle = 5\nJobsIdle = 4\nJobsPresent = 9\nJobMaterializeLimit = 9",
            [("max_materialize", 50)],
        ),
        ('JobMaterializeMaxIdle = "many"\nJobMaterializeLimit = -1', [("schedd", 50)]),
        ("JobFactoryPaused = -1", [("error", 50)]),
        ("JobMaterializePaused = 3", []),
        ("JobMaterializeNextRow = -1", []),
    ],
)
def test_the_limit_that_is_reached_is_named(text, expected):
    assert [(row["LimitedBy"], row["Unmaterialized"]) for row in rows(text)] == expected


def test_the_reason_for_a_hold_is_under_the_privacy_rules():
    held = 'JobMaterializePaused = 1\nJobMaterializePauseReason = "no data (by user annika)"'
    [row] = rows(held, privacy={"pseudonymise": ["@people"], "key": "k"})
    assert row["HoldReason"].startswith("no data (by user anon-")
    assert "annika" not in str(row)
    assert "no data" not in str(rows(held, privacy={"allow": ["Owner"]}))
