"""The flags that several commands share. Each is also a setting of the same name."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

Command = Callable[..., None]

Json = Annotated[bool, Option("--json", help="Print JSON.")]
Since = Annotated[
    str | None, Option(metavar="TIME", help="From this time: 2026-03-01, 2026-03-01T12:00 (UTC), or an age such as 2d.")
]
Until = Annotated[str | None, Option(metavar="TIME", help="Up to, but not including, this time.")]

_FLAGS: dict[str, Any] = {
    "config": Annotated[
        Path | None, Option(metavar="FILE", help="TOML file. Default: /etc/condor-archiver/config.toml.")
    ],
    "url": Annotated[list[str] | None, Option("--url", metavar="URL", help="Search server. Repeat it for more nodes.")],
    "index_prefix": Annotated[str | None, Option(metavar="PREFIX", help="Start of the index names. Default: condor.")],
    "state_dir": Annotated[Path | None, Option(metavar="DIR", help="Holds cursors, gaps and dead letters.")],
    "pool": Annotated[
        list[str] | None, Option(metavar="HOST:PORT", help="A pool's collector; join its spares with commas. Repeats.")
    ],
    "schedd": Annotated[list[str] | None, Option(metavar="NAME", help="Only this schedd, or this glob. Repeats.")],
    "per_job_dir": Annotated[list[Path] | None, Option(metavar="DIR", help="A PER_JOB_HISTORY_DIR. Repeats.")],
    "workers": Annotated[int | None, Option(metavar="N", help="Worker processes at work at once.")],
    "interval": Annotated[
        str | None, Option(metavar="SECONDS", help="Time between passes over a schedd. Default: 60.")
    ],
    "give_up_after": Annotated[
        str | None, Option(metavar="SECONDS", help="How long to wait out trouble with the server. Default: 60.")
    ],
    "shard": Annotated[str | None, Option(metavar="I/N", help="Read only this share of the schedds; I is 1 to N.")],
    "kibana_url": Annotated[str | None, Option(metavar="URL", help="Kibana or OpenSearch Dashboards.")],
    "metrics_port": Annotated[int | None, Option(metavar="PORT", help="Serve /metrics and /health on loopback.")],
}
SERVER = ("url", "index_prefix", "state_dir", "give_up_after")
SOURCES = ("pool", "schedd", "per_job_dir", "shard")


def with_config(*flags: str, quick: bool = False) -> Callable[[Command], Command]:
    """Give a command `--config` and these flags, and pass it the loaded `Config` as its first argument.

    A parameter named `reload` gets a function that loads the configuration again. With `quick`, a person is
    waiting for an answer, so server trouble is not waited out unless they ask.
    """
    shared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=_FLAGS[name])
        for name in (*flags, "config")
    ]

    def decorate(command: Command) -> Command:
        _, *own = inspect.signature(command).parameters.values()

        @functools.wraps(command)
        def run(**given: Any) -> None:
            from archiver.config import load_config
            from archiver.logs import configure_logging

            load = functools.partial(load_config, given.pop("config"), {name: given.pop(name) for name in flags})
            config = load()
            if quick and "give_up_after" not in config.model_fields_set:
                config = config.model_copy(update={"give_up_after": 3.0})
            configure_logging(config.log_level, config.log_format)
            command(config, **given, **{parameter.name: load for parameter in own if parameter.name == "reload"})

        parameters = [*(parameter for parameter in own if parameter.name != "reload"), *shared]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        del run.__wrapped__  # typer would read the hints of the function inside
        return run

    return decorate
