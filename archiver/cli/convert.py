"""`convert`: print the documents that files would give."""

from typing import Annotated

import typer

from archiver.cli.options import Since, Until, with_config
from archiver.cli.output import print_json
from archiver.config import Config
from archiver.core.errors import ExitStatus
from archiver.core.logs import log
from archiver.core.times import TypedTimes
from archiver.ingest.conversion import SKIP_REASONS, Converter
from archiver.ingest.pipeline import Counts, report_refusals
from archiver.ingest.sources.files import FileReader


@with_config("encoding")
def convert(
    config: Config,
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Files, directories, or - for standard input.")],
    since: Since = None,
    until: Until = None,
) -> None:
    """Print the documents as JSON lines. Needs no server."""

    converter = Converter(config, archiving=False, times=TypedTimes(since, until).in_zone(config.time_zone))
    reader, counts = FileReader(paths, config.encoding, promote=config.records.promote), Counts()
    if converter.hooks:
        converter.hooks.check()
    for batch in reader.batches():
        converted = converter.convert(batch.ads, "")
        for document in converted.documents:
            print_json(document.body, one_line=True)
        report_refusals(converted.refused, "refused an ad")
        report_refusals(converted.held, "a hook failed on a job, which would be held back")
        counts.add(Counts(refused=len(converted.refused) + len(converted.held), filtered=converted.filtered))
    reader.raise_if_empty()
    for reason, count in counts.filtered.items():
        log.info("skipped ads", count=count, reason=SKIP_REASONS[reason])
    if counts.refused:
        log.warning("refused ads", count=counts.refused)
    raise typer.Exit(ExitStatus.ATTENTION if counts.refused or reader.failures else ExitStatus.DONE)
