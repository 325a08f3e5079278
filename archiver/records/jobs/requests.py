"""What a job asked for on one node, and what its slot gave."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

from archiver.classad.expressions import Expression, evaluate
from archiver.classad.model import Ad
from archiver.condor.codes import HoldCode, JobStatus


class Resource(NamedTuple):
    """The attributes that describe one resource, in lower case."""

    request: str
    slot: tuple[str, ...]  # the first that is set counts
    limit: float  # no machine has more


CPUS = Resource("requestcpus", ("cpusprovisioned", "machineattrcpus0"), 100_000)
GPUS = Resource("requestgpus", ("gpusprovisioned", "machineattrgpus0"), 10_000)
MEMORY = Resource("requestmemory", ("memoryprovisioned", "machineattrmemory0"), 2**32)  # MiB
DISK = Resource("requestdisk", ("diskprovisioned",), 2**42)  # KiB

# The attributes that HTCondor changes while a job is in the queue.
_CHANGING = re.compile(
    r"(?:machineattr|match_|num|last|remote|cumulative|committed|jobcurrent|hold|vacate|exit).*"
    r"|.*(?:usage|provisioned|_raw)|residentsetsize|proportionalsetsizekb|imagesize|jobstatus|jobruncount"
)
# Undefined, the usual statuses, the hold code for memory, and a size.
_TRIAL_VALUES = (None, JobStatus.IDLE.value, JobStatus.RUNNING.value, HoldCode.JOB_OUT_OF_RESOURCES.value, 1_000_003)
_MAX_REFERENCES = 32


def amount(value: Any, limit: float) -> float | None:
    """The value, if it is a number from 0 to `limit`."""
    return value if type(value) in (int, float) and 0 <= value <= limit else None


def amount_from_text(value: Any, limit: float = 1e9) -> float | None:
    """Like `amount`, for factories and pilots, which may write a number as text."""
    try:
        return amount(float(value) if type(value) is str else value, limit)
    except ValueError:
        return None


def provisioned(ad: Ad, resource: Resource) -> float | None:
    """What the slot of the last run gave."""
    for name in resource.slot:
        if (given := amount(ad.values.get(name), resource.limit)) is not None:
            return given
    return None


def requested(ad: Ad, resource: Resource) -> float | None:
    """The request where the ad alone determines it, else what the slot gave. The ad must have been evaluated."""
    request = amount(ad.values.get(resource.request), resource.limit)
    if request is not None and resource.request not in ad.expressions:
        return request
    if resource is GPUS and request is None and resource.request not in ad.expressions:
        return 0  # a static slot gives its GPUs to a job that asked for none
    given = provisioned(ad, resource)
    if request is None or request == given:
        return given
    if _is_fixed(ad, resource.request):
        return request
    # Only memory and disk requests follow usage, and a job that never started has none.
    if given is None and (resource in (CPUS, GPUS) or not ad.values.get("jobcurrentstartdate")):
        return request
    return given


def _is_fixed(ad: Ad, request: str) -> bool:
    """Whether an expression has the same value whatever the slot, and whatever the job has done since."""
    expressions: dict[str, Expression] = {}
    constants, variables = {}, []
    names = [request]
    for name in names:
        if len(names) > _MAX_REFERENCES:
            return False
        if _CHANGING.fullmatch(name):
            variables.append(name)
        elif name in ad.expressions:
            expressions[name] = ad.expressions[name]
            names += [reference for reference in expressions[name].references if reference not in names]
        elif type(ad.values.get(name)) in (int, float, bool, str):
            constants[name] = ad.values[name]
        else:  # a name that the job lacks is looked up in the slot
            variables.append(name)
    if not variables:
        return True
    results = _trial_results(request, tuple(expressions.items()), tuple(constants.items()), tuple(variables))
    return all(result == ad.values[request] for result in results)


@lru_cache(maxsize=512)
def _trial_results(
    request: str,
    expressions: tuple[tuple[str, Expression], ...],
    constants: tuple[tuple[str, Any], ...],
    variables: tuple[str, ...],
) -> list[Any]:
    """The request's value with each trial value given to all the variables."""
    results = []
    for value in _TRIAL_VALUES:
        trial = Ad(values=dict(constants), expressions=dict(expressions))
        if value is not None:
            trial.values |= dict.fromkeys(variables, value)
        evaluate(trial)
        results.append(trial.values.get(request))
    return results
