"""Which jobs a total leaves out. Every command and saved object takes that from here."""

from dataclasses import replace

from archiver.condor.codes import MANAGED_ELSEWHERE, SCHEDD_UNIVERSES, Universe
from archiver.questions.conditions import Condition, Either, Is

# Documents of schema 1 have no `UsageClass`, so they are told apart by the attributes that it is derived from.
UNCLASSIFIED = Is("UsageClass", negated=True)
_IN_THE_SCHEDD = Is("JobUniverse", tuple(sorted(SCHEDD_UNIVERSES)))
_CONDOR_C = Is("JobUniverse", (Universe.GRID,)), Is("GridResource", prefix="condor")
_RAN_HERE = (
    Is("LastRemoteHost"),
    Is("ShadowBday", negated=True),
    Is("custom.str.managed", MANAGED_ELSEWHERE, negated=True),
)
_ROUTED = Is("custom.str.routedtojobid"), replace(_IN_THE_SCHEDD, negated=True), Either((_RAN_HERE,), negated=True)

JOBS_OF_CLASS = {
    "no_slot": Either(((Is("UsageClass", ("no_slot",)),), (UNCLASSIFIED, _IN_THE_SCHEDD))),
    "mirror": Either(((Is("UsageClass", ("mirror",)),), (UNCLASSIFIED, Either((_CONDOR_C, _ROUTED))))),
}


def classes_left_out(count_mirrors: bool) -> tuple[str, ...]:
    return ("no_slot",) if count_mirrors else ("no_slot", "mirror")


def is_left_out(count_mirrors: bool, kind: str = "jobs") -> Is | Either:
    classes = classes_left_out(count_mirrors)
    if kind == "attempts":  # one of schema 1 ran in a slot, whatever its job's attributes say
        return Is("UsageClass", classes)
    return Either(tuple(each for name in classes for each in JOBS_OF_CLASS[name].alternatives))


def is_counted(count_mirrors: bool, kind: str = "jobs") -> Condition:
    return replace(is_left_out(count_mirrors, kind), negated=True)
