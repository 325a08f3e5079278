"""The answer to `usage` as a page that mail programs can show, and as a message with that page."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from email.message import EmailMessage

from archiver.core.text import printable
from archiver.output.html.page import JINJA
from archiver.output.spreadsheet import spreadsheet_file
from archiver.questions.blocks import Block, Code, Heading, Sentence, Table
from archiver.questions.filters import FilterValues
from archiver.questions.usage.question import UsageAnswer
from archiver.questions.usage.rows import ALLOCATION, ALLOCATION_USED, COST
from archiver.questions.usage.wording import usage_blocks, usage_export, usage_notes, usage_scope, usage_title

_DECIMALS = {"jobs": 0, COST: 2}
_MAX_ROWS_IN_BODY = 250  # some mail services cut a body off at about 100 KB


def usage_page(answer: UsageAnswer, warnings: Sequence[Sentence]) -> str:
    return _page((mail := UsageMail(answer, warnings)).title, mail.blocks())


def _page(title: str, blocks: Iterable[Block]) -> str:
    return JINJA.get_template("mail.html").render(title=title, blocks=blocks)


@dataclass
class UsageMail:
    answer: UsageAnswer
    warnings: Sequence[Sentence]
    account: FilterValues = field(default_factory=dict)  # such as the project, if the report is that one's own
    waste: Sequence[Block] = ()

    @property
    def title(self) -> str:
        scope = usage_scope(self.answer, self.account)
        return usage_title(self.answer.job_filter) + (f" for {scope}" if scope else "")

    def blocks(self) -> list[Block]:
        _, *blocks = usage_blocks(self.answer)
        return [Heading(self.title), *blocks, *self.warnings, *self.waste]

    def message(self) -> EmailMessage:
        """Return a message without addresses: the page, a text for programs that show no HTML, and the rows as CSV."""
        message = EmailMessage()
        # In a header, `=?` begins an encoded word, which could hold a line break.
        message["Subject"] = printable(self.title).replace("=?", "= ?")
        message.set_content(self._text(), cte="quoted-printable")
        message.add_alternative(_page(self.title, _shortened(self.blocks())), subtype="html", cte="quoted-printable")
        message.add_attachment(
            spreadsheet_file(usage_export(self.answer)),
            "text",
            "csv",
            filename="usage.csv",
            params={"charset": "utf-8"},
        )
        return message

    def _text(self) -> str:
        total = self.answer.total
        figures = {"Jobs": "jobs", "Core hours": "core_hours", "GPU hours": "gpu_hours", "Cost": COST}
        figures |= {"Allocation for the year": ALLOCATION, "Used of that": ALLOCATION_USED}
        known = (
            f"{label}: {number:,.{_DECIMALS.get(key, 1)}f}."
            for label, key in figures.items()
            if (number := total.get(key)) is not None
        )
        summary = Sentence(f"{' '.join(known)} The attachment has the rows.")
        lines = [printable(self.title)]
        for block in (summary, *self.warnings, *usage_notes(self.answer), *self.waste):
            if isinstance(block, Heading | Sentence | Code):
                lines += [f"    {printable(block.text)}"] if isinstance(block, Code) else ["", printable(block.text)]
        return "\n".join(lines)


def _shortened(blocks: Sequence[Block]) -> Iterator[Block]:
    """Cut the long tables, so that all tables together have about as many rows as a body may."""
    most = _MAX_ROWS_IN_BODY // max(sum(isinstance(block, Table) for block in blocks), 1)
    for block in blocks:
        if isinstance(block, Table) and len(block.rows) > most + block.sums:
            yield Sentence(f"These are the first {most} rows. The attachment has all rows.")
            yield replace(block, rows=[*block.rows[:most], *block.rows[len(block.rows) - block.sums :]])
        else:
            yield block
