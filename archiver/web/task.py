"""The page of one task: how far along it is, what it waits for, what it should request, and its steps."""

from dataclasses import replace
from functools import partial

from archiver.core.times import ALL_TIME, TimeRange, iso_time
from archiver.questions.advise.question import NEWEST_JOBS, advise_newest
from archiver.questions.advise.wording import brief_advice
from archiver.questions.blocks import Sentence
from archiver.questions.filters import OWNER_KEYS, Filter
from archiver.questions.formatting import counted
from archiver.questions.task.life import Life, life_if_known, life_of
from archiver.questions.task.progress import ProgressAnswer, task_progress
from archiver.questions.task.steps import task_steps
from archiver.questions.task.wording import progress_blocks, step_blocks
from archiver.questions.wording import answer_json
from archiver.web.dashboards import QUEUE_TILES, subject_page
from archiver.web.sections import Part, Section, WebPage, section_from_blocks
from archiver.web.visit import Visit

_USERS_LINKED = 10


def task_page(visit: Visit) -> WebPage:
    """Show one task. Without a time range in the address, the page covers the task's whole life."""
    if len(visit.address.names.get("task", ())) != 1:
        return subject_page(visit, "task")
    job_filter = visit.job_filter
    is_whole, names = job_filter.times == ALL_TIME, replace(job_filter.only(OWNER_KEYS), times=ALL_TIME)
    life = visit.ask(visit.owner, life_of if is_whole else life_if_known, names, visit.now)
    if life and is_whole:
        job_filter = replace(job_filter, times=TimeRange(life.start))
    progress = visit.ask(visit.owner, task_progress, job_filter, visit.now)
    if life and is_whole and visit.address.one("format") != "json":  # a program gets the dashboard's own time range
        is_over = not progress.is_queued and life.end < visit.now
        visit.address = replace(visit.address, opens_with=TimeRange(life.start, life.end if is_over else None))
    whole = replace(visit)  # the panels may get a shorter time range
    page = subject_page(visit, "task", without=[tile.name for tile in QUEUE_TILES])
    if visit.address.parameters != whole.address.parameters:
        visit.warnings[-1] += " The progress, advice and steps are of the whole time range."

    def json() -> dict[str, object]:
        advice, _ = visit.ask(visit.owner, advise_newest, job_filter)
        steps = [answer_json(step) for step in visit.ask(visit.owner, task_steps, job_filter)]
        return {**page.json(), "progress": answer_json(progress), "advice": answer_json(advice), "steps": steps}

    first_panel, why, *panels = page.parts
    parts: list[Part] = [
        partial(_progress, whole, progress, life, job_filter),
        *([why] if progress.is_waiting else []),
        partial(_advice, visit, job_filter),
        partial(_steps, whole, job_filter),
        first_panel,
        *panels,
    ]
    return replace(page, parts=parts, json=json)


def _progress(visit: Visit, progress: ProgressAnswer, life: Life | None, job_filter: Filter) -> Section:
    """Return the progress, with what it leaves out or adds together, and links that change that."""
    address, (since, until), links = visit.address, job_filter.times, {}
    lacks_end = bool(life and until and until < min(life.end, visit.now))
    if lacks_end or (life and since and since > life.start):
        partly = replace(progress, started=None, has_ended=progress.has_ended and not lacks_end)
        blocks = [Sentence("This time range covers only a part of the task.", "warning"), *progress_blocks(partly)]
        links["Show the whole task"] = address.with_times().changed()
    else:
        blocks = list(progress_blocks(progress))
    if life and life.earlier_jobs and since == life.start:
        earlier = counted(life.earlier_jobs, "earlier job")
        blocks.append(Sentence(f"The page leaves out {earlier} of this name, from before a long pause.", "note"))
        links["Include the earlier jobs"] = address.changed(since=iso_time(life.earliest_start))
    if len(progress.users) > 1:
        blocks.append(Sentence(f"This adds up the jobs of {len(progress.users):,} users, who use the same name."))
        links |= {f"Only {user}": address.changed(user=user) for user in progress.users[:_USERS_LINKED]}
    if unused := [key for key in address.names if key not in OWNER_KEYS]:
        blocks.append(Sentence(f"The progress is not filtered by {' or '.join(unused)}.", "note"))
    return replace(section_from_blocks(visit, "", blocks, visit.owner), links=links, address=address)


def _advice(visit: Visit, job_filter: Filter) -> Section:
    advice, is_of_newest = visit.ask(visit.owner, advise_newest, job_filter)
    if (blocks := list(brief_advice(advice))) and is_of_newest:
        blocks.append(Sentence(f"This rests on the newest {NEWEST_JOBS:,} jobs.", "note"))
    return Section("Do its jobs ask for what they need?", blocks, owner=visit.owner)


def _steps(visit: Visit, job_filter: Filter) -> Section:
    steps = visit.ask(visit.owner, task_steps, job_filter)
    blocks = step_blocks(steps) if len(steps) > 1 else ()
    section = section_from_blocks(visit, "Where did its steps spend their time?", blocks)
    return replace(section, owner=visit.owner, address=visit.address)
