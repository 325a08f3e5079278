from archiver.questions.trace.question import Lanes, Timeline


def test_lanes_are_the_lowest_that_are_free():
    lanes = Lanes()
    assert [lanes.take(*span) for span in [(0, 10), (2, 5), (5, 12), (10, 11)]] == [1, 2, 2, 1]
    assert lanes.take(20, 21) == 1
    assert lanes.take(3, 4) == 3  # out of order, and still no overlap


def test_a_restarted_job_shows_each_run_once_and_the_wait_between():
    job = {"GlobalJobId": "a", "SubTask": "fit", "QDate": 100, "JobStartDate": 110}
    first = job | {"JobCurrentStartDate": 110, "RecordTime": 120}
    last = job | {"JobCurrentStartDate": 150, "JobCurrentStartExecutingDate": 152, "RecordTime": 170}
    last |= {"JobCurrentStartTransferOutputDate": 119, "NumShadowStarts": 3}
    removed = {"GlobalJobId": "b", "SubTask": "fit", "QDate": 105, "RecordTime": 130, "Outcome": "Removed"}
    timeline = Timeline()
    spans = [*timeline.waits([last, removed, {}]), *timeline.executions([last, removed, {}], [first, last])]
    assert [(span.track, span.name, span.start, span.end) for span in spans] == [
        ("waiting", "fit", 100, 110),
        ("waiting", "fit", 105, 130),
        ("running", "fit", 110, 120),
        ("running", "fit", 150, 170),
        ("running", "input transfer", 150, 152),
        ("waiting again", "fit", 120, 150),
    ]
    summary = timeline.summary()
    step = summary.steps[0]
    assert (step.jobs, step.run_seconds.total, step.wait_seconds.total) == (2, 30, 65)
    assert (summary.elapsed_seconds, summary.jobs_without_times, summary.executions_not_archived) == (70, 1, 1)
