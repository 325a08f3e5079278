"""The flags that several commands share. Each flag is also a setting of the same name."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from archiver.config import Config, load_config
from archiver.core.errors import UsageError
from archiver.core.logs import configure_logging

Command = Callable[..., None]

JsonFlag = Annotated[bool, Option("--json", help="Print JSON.")]
ForceFlag = Annotated[bool, Option("--force", help="Go on even if the settings differ from those in the archive.")]
TIME_FORMS = "2026-03-01 or 2026-03-01T12:00 in the site's time zone, or an age such as 2d"
Since = Annotated[str | None, Option(metavar="TIME", help=f"From this time: {TIME_FORMS}.")]
Until = Annotated[str | None, Option(metavar="TIME", help="Up to, but not including, this time.")]
TimeZoneOption = Annotated[
    str | None,
    Option(metavar="NAME", help="The zone of dates and days, such as Europe/Berlin. Default: the site's."),
]
PathsArgument = Annotated[
    list[str] | None, Argument(metavar="[PATH]...", help="Files, directories, or - for standard input.")
]
EncodingOption = Annotated[
    str | None, Option(metavar="NAME", help="The files' encoding, such as latin-1. Default: UTF-8.")
]

_FLAGS: dict[str, Any] = {
    "config": Annotated[
        Path | None, Option(metavar="FILE", help="TOML file. Default: /etc/condor-archiver/config.toml.")
    ],
    "url": Annotated[list[str] | None, Option("--url", metavar="URL", help="Search server. Repeat it for more nodes.")],
    "index_prefix": Annotated[str | None, Option(metavar="PREFIX", help="Start of the index names. Default: condor.")],
    "state_dir": Annotated[Path | None, Option(metavar="DIR", help="Holds cursors, gaps and dead letters.")],
    "pool": Annotated[
        list[str] | None,
        Option(metavar="HOST:PORT", help="A pool's collector, or several joined by commas. Can be repeated."),
    ],
    "schedd": Annotated[
        list[str] | None, Option(metavar="NAME", help="Only schedds with this name or glob. Can be repeated.")
    ],
    "per_job_dir": Annotated[list[Path] | None, Option(metavar="DIR", help="A PER_JOB_HISTORY_DIR. Can be repeated.")],
    "encoding": EncodingOption,
    "workers": Annotated[int | None, Option(metavar="N", help="How many worker processes may run at once.")],
    "interval": Annotated[str | None, Option(metavar="SECONDS", help="How often to poll each schedd. Default: 60.")],
    "give_up_after": Annotated[
        str | None, Option(metavar="SECONDS", help="How long to retry while the server is down. Default: 60.")
    ],
    "shard": Annotated[str | None, Option(metavar="I/N", help="Split the schedds among N archivers, and be number I.")],
    "kibana_url": Annotated[str | None, Option(metavar="URL", help="Kibana or OpenSearch Dashboards.")],
    "port": Annotated[int | None, Option("--port", metavar="PORT", help="The web site's port. Default: 8080.")],
    "address": Annotated[str | None, Option(metavar="IP", help="Address to listen on. Default: 127.0.0.1.")],
    "metrics_port": Annotated[int | None, Option(metavar="PORT", help="Serve /metrics and /health on loopback.")],
}
SERVER_FLAGS = ("url", "index_prefix", "state_dir", "give_up_after")
REMOTE_FLAGS = ("pool", "schedd", "shard", "workers")
SOURCE_FLAGS = ("pool", "schedd", "per_job_dir", "shard")


def with_config(*flags: str, interactive: bool = False) -> Callable[[Command], Command]:
    """Give a command `--config` and these flags, and pass it the loaded `Config` as its first argument.

    A parameter named `reload` gets a function that loads the configuration again. With `interactive`, a person
    is waiting for an answer, so requests to the server are by default retried only briefly.
    """
    shared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=_FLAGS[name])
        for name in (*flags, "config")
    ]

    def decorate(command: Command) -> Command:
        _, *declared = inspect.signature(command).parameters.values()

        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            load = functools.partial(
                load_config, arguments.pop("config"), {name: arguments.pop(name) for name in flags}
            )
            config = load()
            if interactive and "give_up_after" not in config.model_fields_set:
                config = config.model_copy(update={"give_up_after": 3.0})
            configure_logging(config.log_level, config.log_format)
            if any(parameter.name == "reload" for parameter in declared):
                arguments["reload"] = load
            command(config, **arguments)

        parameters = [*(parameter for parameter in declared if parameter.name != "reload"), *shared]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        del run.__wrapped__  # typer would read the hints of the function inside
        return run

    return decorate


def require_input(config: Config, paths: list[str] | None) -> None:
    if not paths and not config.pool:
        raise UsageError("there is nothing to read", "Give files or directories, or a pool with --pool HOST:PORT.")
