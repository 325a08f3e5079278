"""The wording and the JSON of `problems`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from archiver.core.times import human_duration, iso_time, iso_time_or_none
from archiver.questions.blocks import Block, Break, Code, Heading, Sentence, Table, column
from archiver.questions.formatting import Cell, Phrase, command, counted, joined, moment
from archiver.questions.problems.conditions import advice_for, command_for, page_for
from archiver.questions.problems.question import ProblemsAnswer
from archiver.records.problems import Problem


def headline(answer: ProblemsAnswer) -> str:
    if answer.failure:
        return "Problems could not be looked for"
    if present := len(answer.present):
        return f"{counted(present, 'problem')} {'needs' if present == 1 else 'need'} attention"
    return "Nothing needs attention here" if answer.is_filtered else "Nothing needs attention"


def basis(answer: ProblemsAnswer) -> Phrase:
    """Say when the problems were looked for, and what could not be looked at."""
    if answer.failure:
        return Phrase(f"{answer.failure[0].upper()}{answer.failure[1:]}.")
    unchecked = "" if answer.has_snapshots else " There was no recent snapshot, so schedds and slots were not checked."
    return Phrase("Checked at ", moment(answer.checked), ".", unchecked)


def time_and_size(problem: Problem, now: int) -> Phrase:
    """Say since when the problem has lasted, and what it touches."""
    if problem.until is None:
        when = Phrase("Since ", moment(problem.since), f" ({human_duration(max(now - problem.since, 0))})")
    elif lasted := problem.last_seen - problem.since:
        when = Phrase(
            "Seen from ", moment(problem.since), " to ", moment(problem.last_seen), f" ({human_duration(lasted)})"
        )
    else:
        when = Phrase("Seen at ", moment(problem.since))
    sizes = (counted(number, noun) for number, noun in ((problem.jobs, "job"), (problem.cores, "core")) if number)
    return joined([when, joined(sizes, " and ")], "; ") + "."


def in_brief(problems: Iterable[Problem], limit: int = 8, each_kind: int = 3) -> tuple[list[Problem], list[Problem]]:
    """Return the worst problems, with only a few of each kind so that one kind hides no other, and then the rest."""
    counts: Counter[str] = Counter()
    shown: list[Problem] = []
    rest: list[Problem] = []
    for problem in problems:
        counts[problem.kind] += 1
        (shown if counts[problem.kind] <= each_kind and len(shown) < limit else rest).append(problem)
    return shown, rest


def the_rest(problems: Sequence[Problem], verb: str = "") -> str:
    kinds = Counter(problem.kind.replace("_", " ") for problem in problems)
    listed = ", ".join(f"{kind} ({number:,})" for kind, number in kinds.items())
    return f"And {len(problems):,} more{f' {verb}' if verb else ''}: {listed}."


def problem_blocks(answer: ProblemsAnswer, prefix: str) -> Iterator[Block]:
    yield Heading(headline(answer))
    yield Sentence(basis(answer), "note")
    for problem in answer.problems:
        yield Break()
        yield Sentence(labelled(problem), "warning" if problem.until is None else "plain")
        advice = advice_for(problem) if problem.until is None else ""
        yield Sentence(Phrase("  ", joined([time_and_size(problem, answer.at), advice], " ")))
        if advice:
            yield Code(f"  {command_for(problem, prefix)}")


def brief_blocks(answer: ProblemsAnswer) -> Iterator[Block]:
    """Word the problems in a line each, to head a dashboard."""
    shown, rest = in_brief(answer.problems)
    if answer.is_listed:
        yield from (Break(), Sentence(Phrase(headline(answer), ". ", basis(answer))))
    for problem in shown:
        yield Sentence(Phrase(labelled(problem), " ", time_and_size(problem, answer.at)), "warning")
    if shown:
        more = the_rest(rest) + " " if rest else ""
        yield Sentence(Phrase(more, command("condor-archiver problems"), " says what to do."), "note")


def labelled(problem: Problem) -> str:
    """Return the problem's sentence, after its severity or the word that it is over."""
    over = "No longer checked" if problem.has_lapsed else "Ended"
    return f"{problem.severity.title() if problem.until is None else over}: {problem.message}"


def _fields(problem: Problem) -> dict[str, Cell]:
    return {
        "kind": problem.kind,
        "severity": problem.severity.value,
        "subject": problem.subject or None,
        "message": problem.message,
        "since": iso_time(problem.since),
        "until": iso_time_or_none(problem.until),
        "last_seen": iso_time(problem.last_seen),
        "jobs": problem.jobs,
        "cores": problem.cores,
    }


def heading_json(answer: ProblemsAnswer) -> list[dict[str, Cell]] | None:
    """Return the problems that head a dashboard, or None if they could not be looked for."""
    return None if answer.failure else list(map(_fields, answer.problems))


def problems_table(answer: ProblemsAnswer) -> Table:
    keys = ("severity", "kind", "subject", "message", "since", "until", "jobs", "cores")
    rows = [[fields[key] for key in keys] for fields in map(_fields, answer.problems)]
    return Table("problems", list(map(column, keys)), rows)


def problems_json(answer: ProblemsAnswer, prefix: str) -> dict[str, object]:
    problems = [
        {
            **_fields(problem),
            "about": {label: name for label, name in problem.about.items() if name},
            "advice": advice_for(problem),
            "command": command_for(problem, prefix),
            "page": page_for(problem),
        }
        for problem in answer.problems
    ]
    return {"checked": iso_time(answer.checked), "has_snapshots": answer.has_snapshots, "problems": problems}
