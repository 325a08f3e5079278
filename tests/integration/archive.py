"""An archive of a test's own, and the commands pointed at it."""

from tests.ads import without_note
from tests.lab import run_cli, wait_until

NO_SNAPSHOTS = {"CONDOR_ARCHIVER_SNAPSHOTS_ENABLED": "false"}


class Archive:
    def __init__(self, server, prefix, state_dir, url=None):
        self.server, self.prefix, self.state_dir, self.url = server, prefix, state_dir, url or server.url
        self.jobs = f"{prefix}-jobs-*"

    @property
    def flags(self):
        return ["--url", self.url, "--index-prefix", self.prefix, "--state-dir", self.state_dir]

    def run(self, *args, expect=0, **options):
        result = run_cli(*args, *self.flags, **options)
        assert result.status == expect, result.stderr
        assert "Traceback" not in result.stderr
        return result

    def counts(self, *args, **options):
        """Read, stored, already there and refused."""
        found = self.run(*args, "--json", **options).json()
        return found["read"], found["stored"], found["already_there"], found["refused"]

    def ids(self):
        """Raises if one is doubled."""
        return sorted(self.server.documents(self.jobs))

    def documents(self, kind="jobs"):
        return without_note(self.server.documents(f"{self.prefix}-{kind}-*"))

    def wait_for(self, count):
        wait_until(lambda: self.server.count(self.jobs) >= count, what=f"{count} jobs in the archive")
