"""Looks for problems in the simulated pool's past, as a daemon would have after each sample."""

from collections.abc import Iterable, Iterator

from archiver.questions.problems.readings import Readings
from archiver.questions.problems.rows import problem_documents
from archiver.questions.problems.tracking import follow, judge
from archiver.records.document import Document
from archiver.state.problem_memory import ProblemMemory
from archiver.store.archive import Archive


def replay(archive: Archive, times: Iterable[int]) -> Iterator[tuple[int, ProblemMemory]]:
    """Yield each time, with what a daemon would know then."""
    memory = ProblemMemory()
    for at in times:
        memory = follow(memory, judge(Readings(archive, at, memory.known)), at)
        yield at, memory


def past_problems(archive: Archive, times: range) -> Iterator[Document]:
    for at, memory in replay(archive, times):
        yield from problem_documents(memory.listed, archive.config.index_prefix, at, times.step)
