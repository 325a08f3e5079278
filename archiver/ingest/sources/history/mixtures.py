"""Looks for signs that an ad, as HTCondor sends it, is a mixture of a torn record and the record after it.

HTCondor reads all the lines between two banners as one ad, and keeps the last value of each name. So the mixture has
the intact job's ids, owner and dates, and every attribute that only the torn record has. The intact job's first line,
such as `AcctGroup = "x"`, is joined to the torn line:

    torn line       HTCondor sends
    NumJ            NumJAcctGroup = "x"
    Cmd = "/bi      Cmd = "/biAcctGroup = "
    Rank =          Rank = AcctGroup
    ExitCode = 1    ExitCode = 1
    Rank = (1 +     neither job

The intact job's own `Cmd` or `Rank` then replaces that value, which leaves only contradictions to go by.
The text is searched and not parsed, because every ad is checked.
"""

import re
from collections.abc import Iterator

from archiver.condor.codes import JobStatus
from archiver.records.fields import EARLIEST_DATE
from archiver.records.jobs.attributes import JobAttributes

_KNOWN = frozenset(name.lower() for name in JobAttributes.model_fields) | {"javavmargs", "javavmarguments"}
# A record starts with one of these names: in alphabetical order, or in newer releases with the shortest, `In`.
# Each pattern starts with a literal, which makes the search many times faster.
_FIRST_NAMES = (
    re.compile(
        r"A(?<!\nA)(?:(?:cc(?:ounting|t)Group|rgs|rguments)(?='? = \"|\n)"
        r"|(?:ctivation|llowedExecute|llowedJob)Duration(?='? = [0-9]|\n))"
    ),
    re.compile(r"In(?<!\nIn)(?='? = \"|\n)"),
)
_COMMON_ENDINGS = ("Args", "Arguments", "In")  # of honest names too, such as `ModelArgs`
_NAME_OF_A_COPY = re.compile(r"(?i)(?:orig|original|remote|preempting|match_(?:exp_)?|(?:orig|remote|submit|job)_)")
_SLACK_SECONDS = 60


class AdText:
    """Reads single values from an ad in the long form, as HTCondor prints it."""

    def __init__(self, text: str) -> None:
        self.text = f"\n{text}\n"

    def value(self, name: str) -> str:
        """Return the attribute's text, which is empty if the ad lacks the attribute."""
        start = self.text.find(f"\n{name} = ")
        return self.text[start + len(name) + 4 : self.text.find("\n", start + 1)] if start >= 0 else ""

    def string(self, name: str) -> str:
        value = self.value(name)
        return value[1:-1] if value.startswith('"') else ""

    def number(self, name: str) -> int | None:
        digits = self.value(name).partition(".")[0]
        return int(digits) if digits.isdecimal() and len(digits) < 20 else None


def sign_of_mixture(ad: AdText) -> str | None:
    """Describe the first sign that is found. Jobs that have an honest oddity in common get the same description."""
    return next(_joined_lines(ad), None) or next(_other_users(ad), None) or next(_other_runs(ad), None)


def _joined_lines(ad: AdText) -> Iterator[str]:
    text = ad.text
    for pattern in _FIRST_NAMES:
        for count, match in enumerate(pattern.finditer(text)):
            if count == 20:  # a user's ad could otherwise make this slow
                break
            torn_line = text[text.rfind("\n", 0, match.start()) + 1 : match.start()]
            name, is_in_value, _ = torn_line.partition(" = ")
            if not is_in_value:
                if _is_joined_name(ad, torn_line, match[0]):
                    yield f"the name {torn_line}{match[0]}"
            elif text.startswith(("\n", ' = "\n'), match.end()):
                yield f"{name} ends in {match[0]}"


def _is_joined_name(ad: AdText, start: str, first_name: str) -> bool:
    if (start + first_name).lower() in _KNOWN or _NAME_OF_A_COPY.fullmatch(start):
        return False
    if first_name not in _COMMON_ENDINGS or not start.isidentifier():
        return True
    # A job that has run has `ActivationDuration` before its arguments.
    if first_name != "In" and (start.endswith("_") or ad.number("NumJobStarts")):
        return False
    return ad.text.count(f"\n{start}") > 1 or any(name.startswith(start.lower()) for name in _KNOWN)


def _other_users(ad: AdText) -> Iterator[str]:
    owner, crab_user = ad.string("Owner"), ad.string("CRAB_UserHN")
    group, group_user = ad.string("AccountingGroup"), ad.string("AcctGroupUser")
    if (
        group
        and (crab_user or group_user)
        and not any(user in group for user in (owner, crab_user, group_user) if user)
    ):
        yield f"a job of {owner} is charged to {group}"
    if group_user and ad.value("AcctGroup") and not ad.value("AccountingGroup"):  # `condor_submit` sets all three
        yield f"a job of {owner} has lost its AccountingGroup"
    if crab_user and ad.value("WMAgent_RequestName"):
        yield f"a job of WMAgent has the CRAB user {crab_user}"
    # The part of `Iwd` before the owner's name is where the users' own directories are, such as `/home`.
    homes, is_at_home, _ = f"{ad.string('Iwd')}/".partition(f"/{owner}/")
    if owner and is_at_home:
        if crab_user not in ("", owner) and not ad.value("Cmd").endswith(('gWMS-CMSRunAnalysis.sh"', 'startup.sh"')):
            yield f"a job of {owner} has the CRAB user {crab_user}"
        log = ad.string("DAGManNodesLog")
        if homes and log.startswith(f"{homes}/") and not log.startswith(f"{homes}/{owner}/"):
            yield f"a job of {owner} has a DAG of {log[len(homes) + 1 :].partition('/')[0]}"


def _other_runs(ad: AdText) -> Iterator[str]:
    duration, status = ad.number("ActivationDuration"), ad.number("JobStatus")
    if duration is None:
        if status == JobStatus.COMPLETED and ad.value("ActivationSetupDuration"):
            yield f"a job of {ad.string('Owner')} has lost its ActivationDuration"
    elif not 0 < duration < EARLIEST_DATE:  # after a reconnection, HTCondor can write a date here
        return
    elif status == JobStatus.COMPLETED:
        start, end = ad.number("JobCurrentStartDate"), ad.number("EnteredCurrentStatus")
        if start and end and duration > end - start + _SLACK_SECONDS:
            yield f"a job of {ad.string('Owner')} was active for longer than it ran"
    elif status == JobStatus.REMOVED and ad.number("NumJobStarts") == ad.number("RemoteWallClockTime") == 0:
        yield f"a job of {ad.string('Owner')} was active and never ran"
