"""The commands that answer questions from the archive."""

import typer

from archiver.cli import advise, job, trace, why


def register(app: typer.Typer) -> None:
    for command in (job.job, why.why, trace.trace, advise.advise):
        app.command()(command)
