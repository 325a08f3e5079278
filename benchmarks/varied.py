"""Runs `make-varied-history`, whose ads differ by task, machine and fate as real ones do."""

import subprocess
import sys
from pathlib import Path


def command(count: int, **options) -> list[str]:
    """Each option is one of the program's, such as `per_day=1000`."""
    flags = [f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}") for name, value in options.items()]
    return [sys.executable, str(Path(__file__).with_name("make-varied-history")), str(count), *flags]


def history_text(count: int, **options) -> str:
    return subprocess.check_output(command(count, **options), text=True)


def write_history(path: Path, count: int, **options) -> Path:
    """Append to a history file, in constant memory."""
    with path.open("ab") as file:
        subprocess.run(command(count, **options), stdout=file, check=True)
    return path
