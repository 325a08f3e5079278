"""The `problems` kind: what needed attention at each sample."""

from archiver.records.fields import Count, Date, Keyword, Measure, described
from archiver.records.snapshots.model import AtSite, Snapshot, weight

PROBLEMS = "problems"


class ProblemRow(AtSite, Snapshot):
    """What `problems` listed at one time.

    Levels:
    - `problem`: one row a problem. A pass without problems has only its `pass` row.
    """

    Kind: Keyword = described("The kind of problem, such as `schedd_silent`.")
    Severity: Keyword = described("`critical`, `warning` or `info`.")
    Urgency: Count = described("The problem's place in the list, counted from the end, so the worst has the highest.")
    Subject: Keyword = described("The name of what has the problem.")
    Message: Keyword = described("The problem, as a sentence.")
    Command: Keyword = described("The command that explains it.")
    Since: Date = described("When it began, or was first seen.")
    Jobs: Count = described("The jobs that it touches, if that is known.")
    Cores: Measure = described("The cores that it touches, likewise.")
    Host: Keyword = described("The machine that it is about.")
    ScheddName: Keyword = described("The schedd that it is about.")
    NegotiatorName: Keyword = described("The negotiator that it is about.")
    Endpoint: Keyword = described("The cache or server that it is about.")
    Source: Keyword = described("The source that it is about, as `status` names it.")
    Archiver: Keyword = described("The archiver that it is about.")
    Problems: Count = described("1, for charts to add up.")
    ProblemsSeconds: Measure = weight("Problems")
