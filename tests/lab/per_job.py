"""What happens around a per-job directory: the schedd's writes, a probe, and the passing of time."""

import shutil

from archiver.state import State


def write_as_schedd(directory, number, text):
    (unfinished := directory / f".history.{number}.0.tmp").write_text(text)
    return unfinished.rename(directory / f"history.{number}.0")


def quarantine(path):
    """Do what Gratia does with a file that it cannot use. One that it has sent is only deleted."""
    (folder := path.parent / "quarantine").mkdir(exist_ok=True)
    shutil.copy2(path, folder)
    path.unlink()


def let_pass(state_dir, seconds):
    """Age the files of every per-job directory, as that much time would."""
    move = "UPDATE per_job_directories SET clock = clock + ?"
    State(state_dir).database.transact(lambda db: db.execute(move, (seconds,)))
