"""The answer to `usage` as a page that mail programs can show, and as a message with that page."""

from collections.abc import Sequence
from dataclasses import replace
from email.message import EmailMessage

from archiver.core.text import printable
from archiver.output.html.page import JINJA
from archiver.output.spreadsheet import table_csv
from archiver.questions.blocks import Block, Sentence, Table
from archiver.questions.usage.question import UsageAnswer
from archiver.questions.usage.wording import usage_blocks, usage_export, usage_notes, usage_title

_MAX_ROWS_IN_BODY = 250  # some mail services cut a body off at about 100 KB


def usage_page(answer: UsageAnswer, warnings: Sequence[Sentence], max_rows: int | None = None) -> str:
    blocks: list[Block] = []
    for block in (*usage_blocks(answer), *warnings):
        if isinstance(block, Table) and max_rows and len(block.rows) > max_rows + 1:
            blocks.append(Sentence(f"These are the first {max_rows} rows and the total. The attachment has all rows."))
            block = replace(block, rows=[*block.rows[:max_rows], block.rows[-1]], sums=1)
        blocks.append(block)
    return JINJA.get_template("mail.html").render(title=usage_title(answer), blocks=blocks)


def usage_message(answer: UsageAnswer, warnings: Sequence[Sentence]) -> EmailMessage:
    """Return a message without addresses: the page, a few lines for programs that show no HTML, and the rows as CSV."""
    total = answer.total
    summary = f"Jobs: {total['jobs']:,}. Core hours: {total['core_hours']:,.1f}. GPU hours: {total['gpu_hours']:,.1f}."
    lines = [
        usage_title(answer),
        f"{summary} The attachment has the rows.",
        *(note.text for note in (*warnings, *usage_notes(answer))),
    ]
    message = EmailMessage()
    message["Subject"] = usage_title(answer)
    message.set_content("\n\n".join(map(printable, lines)), cte="quoted-printable")
    message.add_alternative(usage_page(answer, warnings, _MAX_ROWS_IN_BODY), subtype="html", cte="quoted-printable")
    message.add_attachment(table_csv(usage_export(answer)), subtype="csv", filename="usage.csv", cte="base64")
    return message
