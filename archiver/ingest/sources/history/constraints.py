"""The constraints that are sent with history queries.

A daemon follows the references of each attribute that a query evaluates or projects, so a user's expression could
keep the daemon busy for ever. Only `unparse` reads an attribute without that. Every other use comes after `listable`.
"""

from collections.abc import Collection

from archiver.classad.values import quote
from archiver.records.kinds import JOB_KINDS
from archiver.state.history_cursor import JobKey

MAX_CONSTRAINT_CHARACTERS = 90_000  # the daemon refuses 100,000
# Each record matches exactly one half, whatever its attributes.
HALVES = tuple(f"(int(unparse(ClusterId)) + int(unparse(ProcId))) % 2 {test} 0" for test in ("=?=", "=!="))
_TEXT, _QUOTE = "[ !#-~]*", "[^ !#-~]"  # spelled so that neither ClassAd syntax needs an escape


def listable(kind: str) -> str:
    """Match a record whose id is a string, and whose other listed attributes are numbers or absent."""
    texts = ', ",", '.join(f"unparse({name})" for name in JOB_KINDS[kind].locating)
    return f'regexp("^({_QUOTE}{_TEXT}{_QUOTE})?(,(-?[0-9.]+|undefined)?)*$", strcat({texts}))'


def are_plain(attributes: Collection[str]) -> str:
    """Match an ad in which each of these attributes is a string, a whole number or absent, and so safe to project."""
    texts = ", ".join(f'unparse({name}), ","' for name in attributes)
    return f'regexp("^(({_QUOTE}{_TEXT}{_QUOTE}|-?[0-9]+|undefined)?,)*$", strcat({texts}))'


def unlistable(kind: str) -> str:
    """Match the records that are not listable, which may only be asked for whole."""
    return f"!{listable(kind)}"


def is_anchor(kind: str, anchor: str) -> str:
    """Match the record that `anchor_of` has named."""
    if not (numbered_by := JOB_KINDS[kind].numbered_by):
        return f"{listable(kind)} && GlobalJobId =?= {quote(anchor)}"
    job_id, _, number = anchor.rpartition("#")
    is_that_run = f"({numbered_by} =?= {int(number)} || {numbered_by} =?= undefined)"
    return f"{listable(kind)} && GlobalJobId =?= {quote(job_id)} && {is_that_run}"


def written_between(kind: str, first: int, last: int) -> str:
    written = f"int(unparse({JOB_KINDS[kind].written}))"
    return f"{written} >= {first} && {written} <= {last} && {listable(kind)}"


def is_any_job(kind: str, jobs: Collection[JobKey]) -> str:
    """Match the listable records of these jobs. An empty id stands for all records without a usable id."""
    job_ids = dict.fromkeys(job.job_id for job in jobs)
    named = f"member(GlobalJobId, {{{','.join(quote(job_id) for job_id in job_ids if job_id)}}})"
    if "" in job_ids:
        unnamed = '!isString(GlobalJobId) || size(GlobalJobId) > 400 || GlobalJobId == ""'
        return f"{listable(kind)} && ({unnamed} || {named})"
    clusters = [job.cluster for job in jobs if job.cluster is not None]
    if len(clusters) < len(jobs):
        return f"{listable(kind)} && {named}"
    # Two comparisons spare the daemon the pattern and the long list for most of the records that it scans.
    cluster = "int(unparse(ClusterId))"
    return f"{cluster} >= {min(clusters)} && {cluster} <= {max(clusters)} && {listable(kind)} && {named}"
