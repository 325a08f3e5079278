"""The parts of a page. Parts are read lazily, so that the first part is sent before the last is known."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from archiver.output.html.sheets import Card, Sheet
from archiver.questions.blocks import Block, Sentence, Table
from archiver.questions.problems.question import ProblemsAnswer
from archiver.questions.report.panel import PanelType
from archiver.questions.report.rows import Paging
from archiver.web.address import PAGE_ROWS, Address
from archiver.web.visit import OWN_JOBS_NOTE, Visit


@dataclass
class Section:
    """An answer in words under its question, or the panels of a dashboard."""

    title: str = ""
    blocks: Sequence[Block | Sheet] = ()
    cards: Sequence[Card] = ()
    links: Mapping[str, str] = field(default_factory=dict)  # to other views of the same answer, by label
    owner: str | None = None  # the visitor, if the blocks count only that visitor's jobs
    address: Address | None = None  # from which its links start, if its time range is not the page's

    @property
    def is_empty(self) -> bool:
        return not any(card.answer.rows for card in self.cards) if self.cards else not self.blocks

    def sheets(self, visit: Visit) -> Iterator[tuple[Sheet, str | None]]:
        """Yield each table, with the visitor if the table counts only that visitor's jobs."""
        yield from ((block, self.owner) for block in self.blocks if isinstance(block, Sheet))
        for card in self.cards:
            if card.answer.panel.type is not PanelType.TILE:
                yield card.sheet, visit.owner_for(card.answer.panel)


Part = Callable[[], Section]


@dataclass
class WebPage:
    title: str
    question: str
    parts: Sequence[Part]
    json: Callable[[], Mapping[str, object]]
    export: Callable[[], Table] | None = None  # for a command that has a CSV of its own
    form: str | None = None  # the template of the page's own controls
    form_values: Mapping[str, object] = field(default_factory=dict)
    links: Mapping[str, str] = field(default_factory=dict)  # to other web sites, by label
    has_range: bool = True  # false where the time range does not apply
    owner: str | None = None  # the visitor, if the whole page counts only that visitor's jobs
    is_for_leader: bool = False  # the page counts all members of the filter's projects
    problems: Callable[[], ProblemsAnswer] | None = None  # that head the page


def section_from_blocks(
    visit: Visit, title: str, blocks: Iterable[Block], owner: str | None = None, note: str = OWN_JOBS_NOTE
) -> Section:
    """Return a section whose tables are sorted and paged as the address asks. With an `owner`, `note` comes first."""

    def page_of(table: Table) -> Sheet:
        return Sheet.page_of(table, visit.address.paging(table.key) or Paging(size=PAGE_ROWS))

    notes = [Sentence(note, "note")] if owner else []
    shown = [page_of(block) if isinstance(block, Table) else block for block in (*notes, *blocks)]
    return Section(title, shown, owner=owner)
