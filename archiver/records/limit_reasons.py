"""Recognises a run's limit on memory, disk or time in a reason that a site, a batch system or a user has worded.

A reason that could mean several things gets no class, since `advise` raises requests by these classes.
"""

import re

# Slots, hosts, paths and users, whose names may hold any word.
_NAMES = re.compile(r"(?<!\S)(?:\S*(?:@|://|[a-z0-9]\.[a-z]+\.[a-z])\S*|['\"(]?/\S+)|by user \S+")
_CAUSE = re.compile(r"\b(?:due to|because)\b")
_EXCESS = re.compile(
    r"exceed|limit|\bover\b|overr[au]n|too (?:much|long|high|large)"
    r"|(?:more|longer|greater|larger|higher) (?:\w+ ){0,2}than|>"
    r"|\b(?:above|beyond|reached|expired|excessive|high|killed)\b|\bdue to (?:\w+ )?\w+ (?:usage|use)\b"
)
_SUBJECTS = {
    "memory": re.compile(r"memory|\b(?:[vp]?mem|ram|rss|pss)\b|memlimit|resident ?set|image ?size"),
    "disk": re.compile(r"\bdis[kc]|\bscratch (?:space|usage)"),
    "time_limit": re.compile(
        r"wall[ -]?(?:time|clock)|\bwall\b|(?:run|running|execution|cpu)[ -]?(?:time|limit)|\bcput\b|\bh rt\b"
    ),
}
# These words need no word for an excess beside them.
_WHOLE_PHRASES = {
    "memory": re.compile(r"\boom(?:\b|kill)|\b(?:job|task|container|ran|state)\b[^.;]{0,30}out[ -]of[ -]memory"),
    "time_limit": re.compile(
        r"\b(?:ran|run|runs|running|executing) (?:for )?(?:too long|(?:more than|longer than|over) \S+ ?"
        r"(?:s|secs?|seconds|mins?|minutes|h|hrs?|hours?|d|days?|weeks?)\b)"
        r"|(?:failed to|did not) (?:complete|finish) (?:with)?in \d"
    ),
}
# These words mean a run's time only where the reason names nothing else that takes time.
_ANY_TIME = re.compile(r"time ?limit|\b(?:max|maximum|allowed|requested) time\b|\b(?:job|state:?) timeout\b")
_OTHER_TIME = re.compile(r"idle|queue|pending|wait|\bh[eo]ld\b|suspen|connect|lease|heartbeat|start|match|submi")
_NO_LIMIT_OF_A_RUN = re.compile(
    r"transfer|stag(?:e[ -]?(?:in|out)|ing)|(?:down|up)load|proxy|token|credential|starts\b|concurrency"
    r"|(?:gpu|cuda|device|shared) ?mem|(?:node|system|host|machine) (?:is |was |ran )?out of|container runtime"
    r"|runtime ?error|efficien|less than|too little|invalid|submission|per ?user|not exceed"
    # A request that is too large to be granted.
    r"|request\w* ?(?:\w+ ){0,4}(?:exceeds|too (?:much|long|high|large))"
)

# For each limit: the attributes that measure a run, and the further words in the names that a limit may have.
_ATTRIBUTES = {
    "memory": (r"memoryusage|residentsetsize|proportionalsetsize|imagesize", "mem"),
    "disk": (r"diskusage", "disk"),
    "time_limit": (
        r"remotewallclocktime|jobcurrentstart|jobstartdate|shadowbday|enteredcurrentstatus",
        "time|wall|duration",
    ),
}
_ATTRIBUTE = re.compile(r"\b[a-z_]\w*+(?!\s*[(.])")
_NEUTRAL_NAMES = frozenset({"jobstatus", "jobuniverse", "undefined", "true", "false", "is", "isnt"})
_QUOTED_EXPRESSION = re.compile(r" '(.*)' evaluated to true", re.DOTALL)
_STATUS_TEST = re.compile(r"jobstatus\s*(?:==|=\?=|is)\s*(\d)")


def limit_in_words(reason: str) -> str | None:
    """Return `memory`, `disk` or `time_limit` if the reason says that a run went over that one limit."""
    words = _NAMES.sub(" ", reason.lower()).replace("_", " ")
    if cause := _CAUSE.search(words):  # the words before the cause say who acted, and how
        words = words[cause.start() :]
    words = words.replace("periodic hold", "")
    classes = {name for name, phrase in _WHOLE_PHRASES.items() if phrase.search(words)}
    if _EXCESS.search(words):
        classes |= {name for name, subject in _SUBJECTS.items() if subject.search(words)}
    if not classes and _ANY_TIME.search(words) and not _OTHER_TIME.search(words):
        classes = {"time_limit"}
    return classes.pop() if len(classes) == 1 and not _NO_LIMIT_OF_A_RUN.search(words) else None


def limit_in_expression(quoted: str) -> str | None:
    """Return the class of a policy that tests only one limit. `quoted` is what follows "expression" in the reason."""
    if not (expression := _QUOTED_EXPRESSION.match(quoted.lower())):
        return None
    classes = {_limit_in_condition(condition) for condition in expression[1].split("||")}
    return classes.pop() if len(classes) == 1 else None


def _limit_in_condition(condition: str) -> str | None:
    statuses = set(_STATUS_TEST.findall(condition))
    if statuses != {"2"} and (statuses or "enteredcurrentstatus" in condition):
        return None  # the policy is not about running jobs
    names = set(_ATTRIBUTE.findall(condition)) - _NEUTRAL_NAMES
    for reason_class, (measure, limit) in _ATTRIBUTES.items():
        is_over = re.search(rf"(?:{measure})[^<>&]{{0,200}}>|<[^<>&]{{0,200}}(?:{measure})", condition)
        if is_over and all(re.search(f"{measure}|{limit}", name) for name in names):
            return reason_class
    return None
