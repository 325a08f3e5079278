"""The page of the command `why`, and its answer as a part of other pages."""

from dataclasses import replace
from functools import partial
from itertools import chain

from archiver.core.times import ALL_TIME, iso_time
from archiver.questions.blocks import Sentence
from archiver.questions.formatting import Phrase, moment
from archiver.questions.why.question import WHY_KEYS, WhyAnswer, why_waiting
from archiver.questions.why.wording import why_sections
from archiver.questions.wording import answer_json
from archiver.web.panels import panel_section, panels_of
from archiver.web.sections import Section, WebPage, section_from_blocks
from archiver.web.visit import Visit

_PANELS = panels_of(
    "idle", "what-idle-jobs-ask-for", "largest-free-slots", "idle-jobs-by-desired-site", "schedds-and-their-limits"
)


def _why(visit: Visit) -> tuple[WhyAnswer, bool]:
    """Return the answer, and whether the answer is about now and not about the end of an earlier time range."""
    job_filter, at = replace(visit.job_filter.only(WHY_KEYS), times=ALL_TIME), visit.moment
    if len(job_filter.names.get("site", ())) > 1:
        job_filter = job_filter.only(job_filter.names.keys() - {"site"})
    if visit.owner and "user" in job_filter.names:
        # Only everyone's figures show that a priority is low. The answer leaves out the other users' names.
        return visit.ask_live(None, why_waiting, job_filter, at, names_others=False), at is None
    return visit.ask_live(visit.owner, why_waiting, job_filter, at, names_others=not visit.owner), at is None


def why_section(visit: Visit, title: str) -> Section:
    answer, is_now = _why(visit)
    if title and not (answer.snapshot or answer.caveats):  # an archive of finished jobs alone is not broken
        return Section()
    sections = why_sections(answer, visit.config.index_prefix, is_now=is_now)
    if answer.snapshot and not answer.queue and not answer.caveats:
        taken = moment(answer.snapshot.time)
        sections["headline"] = [Sentence(Phrase("None of these jobs was in a queue at ", taken, "."))]
    elif answer.queue and title and "site" not in visit.address.names:
        del sections["headline"]  # the page has these counts above, and they may be of an earlier snapshot
    blocks, names = list(chain(*sections.values())), visit.address.names
    if unused := [key for key in names if key not in WHY_KEYS or (key == "site" and len(names[key]) > 1)]:
        blocks.append(Sentence(f"This answer is not filtered by {' or '.join(unused)}.", "note"))
    return section_from_blocks(visit, title, blocks, _owner(visit), "The jobs that are counted here are only your own.")


def _owner(visit: Visit) -> str | None:
    return None if "user" in visit.address.names else visit.owner


def why_page(visit: Visit) -> WebPage:
    if visit.address.one("at") and visit.moment and visit.address.is_page:  # the panels go by the end of a time range
        visit.address = visit.address.with_times(until=iso_time(visit.moment + 1))
    is_whole_pool = not (visit.address.names or visit.owner)
    question = "This is the whole pool. Click a user or task to see their jobs alone." if is_whole_pool else ""
    parts = [partial(why_section, visit, ""), partial(panel_section, visit, _PANELS)]
    return WebPage(
        "Why jobs wait", question, parts, lambda: answer_json(_why(visit)[0]), has_range=False, owner=_owner(visit)
    )
