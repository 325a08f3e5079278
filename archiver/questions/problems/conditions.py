"""Every condition, and the command and page that explain a problem."""

import shlex
from urllib.parse import urlencode

from archiver.config import Config
from archiver.questions.problems.archive_conditions import ARCHIVE_CONDITIONS, STALE_DATA
from archiver.questions.problems.pool_conditions import POOL_CONDITIONS
from archiver.questions.problems.run_conditions import RUN_CONDITIONS
from archiver.records.problems import Problem
from archiver.records.snapshots.model import ANY_SITE
from archiver.store.query import FILTER_FIELDS

CONDITIONS = {
    condition.kind: condition for condition in (*STALE_DATA, *POOL_CONDITIONS, *RUN_CONDITIONS, *ARCHIVE_CONDITIONS)
}
WITHOUT_A_SITE = "condor-archiver report idle"  # explains a problem of the slots that name no site
_USUAL_PREFIX = Config.model_fields["index_prefix"].default


def advice_for(problem: Problem) -> str:
    return CONDITIONS[problem.kind].advice


def ending_for(problem: Problem) -> str:
    names = {label: "the pool" if name in ("", ANY_SITE) else name for label, name in problem.about.items()}
    return CONDITIONS[problem.kind].ending.format_map(names)


def command_for(problem: Problem, prefix: str) -> str:
    """Return the command that explains the problem, ready to paste into a shell."""

    def quote(label: str, form: str) -> str:
        name = problem.about[label]
        # A ClassAd string is inside single quotes already.
        return name.replace('"', '\\"').replace("'", "'\\''") if form == "classad" else shlex.quote(name)

    command = WITHOUT_A_SITE if problem.about == {"site": ""} else CONDITIONS[problem.kind].command_with(quote)
    return command if prefix == _USUAL_PREFIX else f"{command} --index-prefix {prefix}"


def page_for(problem: Problem) -> str:
    """Return the address of the page that explains the problem, from the root of the web site."""
    condition = CONDITIONS[problem.kind]
    names = {label: problem.subject for label in condition.labels[-1:] if label in FILTER_FIELDS and problem.subject}
    return f"{condition.page}?{urlencode(names)}" if names else condition.page
