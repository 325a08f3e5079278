"""The rows of `negotiators`: negotiation cycles and users' priorities."""

from archiver.records.fields import Count, Date, Fields, Keyword, Measure, described
from archiver.records.snapshots.model import Snapshot


class CycleStatistics(Fields):
    """Copied from the negotiator's ad. They describe its last complete cycle."""

    LastNegotiationCycleEnd0: Date = described("When the cycle ended.")
    LastNegotiationCycleDuration0: Measure = described("Seconds that it took.")
    LastNegotiationCyclePeriod0: Measure = described("Seconds between its end and the end of the one before.")
    LastNegotiationCyclePhase1Duration0: Measure = described("Seconds spent fetching ads.")
    LastNegotiationCyclePhase2Duration0: Measure = described("Seconds spent filtering slots and accounting.")
    LastNegotiationCyclePhase3Duration0: Measure = described("Seconds spent sorting submitters.")
    LastNegotiationCyclePhase4Duration0: Measure = described("Seconds spent matching.")
    LastNegotiationCycleMatches0: Count = described("Matches made.")
    LastNegotiationCycleRejections0: Count = described("Requests rejected.")
    LastNegotiationCycleMatchRate0: Measure = described("Matches a second.")
    LastNegotiationCycleNumIdleJobs0: Count = described("Idle jobs.")
    LastNegotiationCycleNumJobsConsidered0: Count = described("Requests considered.")
    LastNegotiationCycleNumSchedulers0: Count = described("Schedds negotiated with.")
    LastNegotiationCycleTotalSlots0: Count = described("Slots.")
    LastNegotiationCycleCandidateSlots0: Count = described("Slots that could be matched.")
    LastNegotiationCycleActiveSubmitterCount0: Count = described("Submitters negotiated with.")


class SubmitterStatistics(Fields):
    """Copied from the negotiator's accounting ad of a submitter."""

    Priority: Measure = described("Effective priority. Lower is better: shares go by its inverse.")
    PriorityFactor: Measure = described("The factor in that priority that the administrator sets.")
    ResourcesUsed: Measure = described("Slots in use.")
    WeightedResourcesUsed: Measure = described("Slots in use by weight, which is usually cores.")
    SubmitterShare: Measure = described("Its fair share of its group, 0 to 1.")
    SubmitterLimit: Measure = described("That share in weighted slots.")


class GroupStatistics(Fields):
    """Copied from the negotiator's accounting ad of a group."""

    ConfigQuota: Measure = described(
        "For `group`: its configured quota, in weighted slots or as a share of its parent's."
    )
    EffectiveQuota: Measure = described("For `group`: its quota in weighted slots, in the pool as it is now.")
    Requested: Measure = described("For `group`: the weighted slots that its running and idle jobs ask for.")
    SubtreeQuota: Measure = described("For `group`: the quota of it and its subgroups, in weighted slots.")
    SurplusPolicy: Keyword = described("For `group`: `no` if it may not use what other groups leave.")


class Negotiator(GroupStatistics, SubmitterStatistics, CycleStatistics, Snapshot):
    """Negotiation cycles and users' priorities.

    Levels:
    - `negotiator`: one row a negotiator.
    - `submitter`: one row a negotiator and submitter that has a share, or has used slots in the last day.
    - `group`: one row a negotiator and accounting group, with its quota and its use.
    """

    NegotiatorName: Keyword = described("The negotiator.")
    UserName: Keyword = described("For `submitter`: its name, without group and domain.")
    AccountingGroup: Keyword = described("For `submitter`: its group, if it has one.")
    Group: Keyword = described("For `group`: its name. Jobs in no group are under `<none>`.")
