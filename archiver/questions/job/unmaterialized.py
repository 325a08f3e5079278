"""The wording of `job` for the jobs that late materialisation has not made yet."""

from collections.abc import Iterable, Iterator

from archiver.questions.blocks import Block, Heading, Sentence
from archiver.questions.why.reasons import Reason
from archiver.questions.why.wording import heading_of


def unmaterialized_blocks(reasons: Iterable[Reason]) -> Iterator[Block]:
    for reason in reasons:
        yield from (Heading(heading_of(reason)), Sentence(reason.text))
