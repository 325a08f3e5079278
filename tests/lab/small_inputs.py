"""Small history files and configurations, for tests that care about a few attributes."""

import json
import sys
import time

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

NOW = int(time.time())
DAY = 86400


def small_job_id(number, end=NOW):
    return f"ap.example.org#{number}.0#{end - 100}"


def small_job(number, end=NOW, lines="", **attributes):
    """One history record. Values are Python's; `lines` is added as it is."""
    values = {"GlobalJobId": small_job_id(number, end), "ClusterId": number, "ProcId": 0, "JobStatus": 4, "ExitCode": 0}
    values |= {"Owner": "alice", "QDate": end - 100, "CompletionDate": end, "EnteredCurrentStatus": end, **attributes}
    text = "".join(f"{name} = {json.dumps(value)}\n" for name, value in values.items() if value is not None)
    return text + (lines and lines + "\n") + f"*** ClusterId = {number} ProcId = 0 CompletionDate = {end}\n"


def write_text(path, *parts):
    path.write_text("".join(parts))
    return path


def write_config(directory, text="", **settings):
    """A configuration with its state beside it. `settings` are top-level keys, and `text` is TOML for the tables."""
    settings = {"state_dir": directory / "state", "give_up_after": 1, **settings}
    top = "".join(f"{name} = {json.dumps(value, default=str)}\n" for name, value in settings.items())
    return write_text(directory / "config.toml", top, text, "\n")
