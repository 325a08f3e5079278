"""Asks the pool from any thread, through a fresh interpreter, since a process with threads must not fork."""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Sequence

from archiver.questions.formatting import command, for_admin
from archiver.records.live import Found, Question, QueueId
from archiver.store.archive import Archive

_SECONDS = 60  # each query has a shorter timeout of its own
_SECONDS_FOR_A_TURN = 5
_turns = threading.BoundedSemaphore(2)


def look_up(
    archive: Archive, ids: Sequence[QueueId], schedds: Sequence[str] = (), archived_on: Sequence[str] | None = None
) -> Found:
    """Find jobs in the configured pools. A daemon that cannot be asked is listed in `problems`, and raises nothing."""
    if not archive.knows_settings:
        return Found(problems=["The pool was not asked, because the site's privacy rules cannot be read."])
    question = Question(archive.config, list(ids), list(schedds), archive.erasures(), archived_on)
    if not _turns.acquire(timeout=_SECONDS_FOR_A_TURN):
        return Found(problems=["The pool was not asked, because other look-ups are under way. Try again shortly."])
    try:
        finished = subprocess.run(
            [sys.executable, "-P", "-m", "archiver.ingest.live.reader"],
            input=pickle.dumps(question),
            capture_output=True,
            timeout=_SECONDS,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            check=False,
        )
    except subprocess.TimeoutExpired:
        return Found(problems=[f"The pool gave no answer in {_SECONDS} s. Try again later."])
    finally:
        _turns.release()
    if finished.returncode:
        hint = for_admin(f" It ended with status {finished.returncode}. Run ", command("condor-archiver doctor"), ".")
        return Found(problems=["The look-up in the pool failed." + hint])
    result: Found = pickle.loads(finished.stdout)
    return result
