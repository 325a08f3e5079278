"""Jobs keep finishing on two real schedds while the archivers, the schedds and the server are killed at random.

Meanwhile indices are blocked, closed and released, and a killed schedd may leave a torn record in its history. One
archiver reads remote history, and another the per-job directories, each into an archive of its own. At the end both
archives are compared with what the schedds wrote. A per-job file's day passes in four kills, so that files are deleted
under fire too.
"""

import argparse
import contextlib
import re
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path
from random import Random

import psutil

from archiver.core.times import DAY
from archiver.state import State
from archiver.state.per_job_files import PerJobFiles
from tests.lab import Elasticsearch, LabError, Pool, RefusedError, run_cli, start_cli, wait_until
from tests.lab.per_job import let_pass
from tests.lab.pool import has_ended

JOB = "universe = local\nexecutable = /bin/true\nqueue 5"
POOL = ["SCHEDD_INTERVAL = 2", "START_LOCAL_UNIVERSE = TotalLocalJobsRunning < 10", "MAX_MASTER_LOG = 0"]
VICTIMS = {"remote": 37, "per-job": 37, "schedd": 24, "server": 2}
TORN = "torn-record"


def keep_submitting(pool, stop):
    while not stop.wait(1):
        for schedd in pool.schedds:
            with contextlib.suppress(LabError, RefusedError):  # the schedd has just been killed
                pool.submit(schedd, JOB)


def history_text(schedd):
    return schedd.history_file.read_text() if schedd.history_file.exists() else ""


def written_ids(pool):
    texts = map(history_text, pool.schedds)
    return [found for text in texts for found in re.findall(r'GlobalJobId = "(ap\d@localhost#[\d.#]+)"\n', text)]


def tear(schedd, random):
    """Append the start of a record, as a schedd that dies while it writes one does. Return whether there was one."""
    records = re.split(r"(?m)^\*\*\* .*\n", history_text(schedd)[:20_000])
    if len(records) < 2:
        return False
    text = f'JobBatchName = "{TORN}"\n' + records[0].replace(schedd.name, TORN)
    cut = random.randrange(1, len(text))
    schedd.append_history(text[: text.rfind("\n", 0, cut) + 1 or cut] if random.random() < 0.5 else text[:cut])
    return True


class Faults:
    def __init__(self, pool, server, commands, random):
        self.pool, self.server, self.commands, self.random = pool, server, commands, random
        self.archivers = {name: start_cli(*command) for name, command in commands.items()}
        self.counts = Counter()
        self._undo, self._daemons, self._log_read = {}, [], 0

    def kill_one(self):
        (victim,) = self.random.choices(list(VICTIMS), list(VICTIMS.values()))
        self.counts[f"kills of {victim}"] += 1
        if victim in self.archivers:
            self.archivers[victim].kill()
            self.archivers[victim].close()
            self.archivers[victim] = start_cli(*self.commands[victim])
        elif victim == "schedd":
            self._kill_schedd(self.random.choice(self.pool.schedds))
        else:
            self.server.kill()
            self.server.start()

    def _kill_schedd(self, schedd):
        wait_until(lambda: self.is_up(schedd))
        time.sleep(0.5)
        with contextlib.suppress(psutil.NoSuchProcess):
            self._daemons = self.pool.master.children()
            schedd.kill()
            if self.random.random() < 0.3:
                self.counts["torn records"] += tear(schedd, self.random)

    def is_up(self, schedd):
        """Whether the schedd runs. The master can crash when a child is killed, and the pool is then started anew."""
        if has_ended(self.pool.master):
            self.counts["crashes of the master"] += 1
            self.pool.orphans += self._daemons
            self.pool.stop()
            try:
                self.pool.start()
            except (LabError, RefusedError):
                self._revive_schedds()
                self.pool.stop()
                self.pool.start()
        self._revive_schedds()
        with contextlib.suppress(psutil.NoSuchProcess):
            return (process := schedd.process) and process.name() == "condor_schedd"
        return False

    def _revive_schedds(self):
        """Help a schedd that gives up at each start, as it does if it was killed while it wrote a per-job file."""
        with (self.pool.directory / "log/MasterLog").open(errors="replace") as log:
            log.seek(self._log_read)
            endings = re.findall(r"The (AP\d) \(pid \d+\) (.*)", log.read())
            for schedd in self.pool.schedds:
                own = [ending for name, ending in endings if name.lower() == schedd.local_name]
                if own[-5:] == ["exited with status 4"] * 5:
                    if leftovers := list(schedd.per_job_dir.glob(".history.*.tmp")):
                        for leftover in leftovers:
                            leftover.unlink(missing_ok=True)
                        self.counts["half-written per-job files removed"] += len(leftovers)
                    else:
                        print(re.findall(r"ERROR .*", schedd.log_file.read_text(errors="replace"))[-1:])
                        (schedd.directory / "job_queue.log").unlink(missing_ok=True)
                        self.counts["job queues discarded"] += 1
                    self._log_read = log.tell()

    def block_or_release(self):
        name = self.random.choice(list(self.commands))
        if name in self._undo:
            self.server.request(*self._undo.pop(name))
        elif self.random.random() < 0.5 and (indices := self.server.indices(f"{name}-jobs-*")):
            index = self.random.choice(indices)
            if self.random.random() < 0.5:
                self.server.request("POST", f"/{index}/_close")
                self._undo[name] = ("POST", f"/{index}/_open")
            else:
                self.server.request("PUT", f"/{index}/_settings", {"index.blocks.write": True})
                self._undo[name] = ("PUT", f"/{index}/_settings", {"index.blocks.write": None})
            self.counts["blocked or closed indices"] += 1

    def close(self):
        for archiver in self.archivers.values():
            archiver.close()
        for request in self._undo.values():
            self.server.request(*request)


def is_complete(server, name, written, when):
    hits = server.hits(f"{name}-jobs-*")
    stored = Counter(hit["_id"] for hit in hits)
    faults = {
        "missing": len(set(written) - stored.keys()),
        "doubled": sum(count > 1 for count in stored.values()),
        "mixed with a torn record": sum(TORN in str(hit["_source"]) for hit in hits),
    }
    print(f"{name}, {when}: {len(stored)} archived,", ", ".join(f"{count} {fault}" for fault, count in faults.items()))
    return not any(faults.values())


def soak(pool, server, scratch, kills, random):
    directories = [word for schedd in pool.schedds for word in ("--per-job-dir", schedd.per_job_dir)]
    sources = {"remote": ["--pool", pool.address], "per-job": directories}
    flags = {name: ["--url", server.url, "--index-prefix", name, "--state-dir", scratch / name] for name in sources}
    commands = {name: ["run", *sources[name], "--interval", "1", *flags[name]] for name in sources}
    stop = threading.Event()
    submitter = threading.Thread(target=keep_submitting, args=(pool, stop))
    with contextlib.closing(Faults(pool, server, commands, random)) as faults:
        submitter.start()
        try:
            for number in range(kills):
                if number % 100 == 0:
                    print(f"{number} kills so far")
                time.sleep(random.uniform(0.3, 2.3))
                faults.is_up(pool.schedds[0])
                let_pass(scratch / "per-job", DAY / 4)
                faults.kill_one()
                if random.random() < 0.25:
                    faults.block_or_release()
        finally:
            stop.set()
            submitter.join()
    for schedd in pool.schedds:
        wait_until(lambda schedd=schedd: faults.is_up(schedd))
        schedd.wait_up()
        pool.submit(schedd, JOB)  # so that the history does not end in a torn record
        wait_until(lambda schedd=schedd: not schedd.queue("JobStatus != 5", "ClusterId"), 300, "the queue to drain")
    print(", ".join(f"{count} {fault}" for fault, count in sorted(faults.counts.items())))
    endings = re.findall(r"The AP\d \(pid \d+\) (.*)", (pool.directory / "log/MasterLog").read_text())
    print("the master saw schedds end so:", dict(Counter(endings)))
    written = written_ids(pool)
    print(f"the schedds wrote {len(written)} records of {len(set(written))} jobs")
    verdicts = []
    for name, command in commands.items():
        is_complete(server, name, written, "under fire")
        status = run_cli(*command, "--once", timeout=900).status
        complete = is_complete(server, name, written, f"after one more pass (status {status})")
        if name == "remote" and not complete:  # a schedd does not serve all that a torn record touches
            files = [schedd.history_file for schedd in pool.schedds]
            run_cli("verify", "--repair", *files, *flags[name], timeout=900)
            complete = is_complete(server, name, written, "after verify --repair on the history files")
        verdicts.append(complete and status in (0, 3))
    database = State(scratch / "per-job").database
    blamed = sum(bool(PerJobFiles(database, f"per-job:{schedd.per_job_dir}").taken()) for schedd in pool.schedds)
    left = sum(len(list(schedd.per_job_dir.glob("history.*"))) for schedd in pool.schedds)
    print(f"{left} per-job files are left; another program was wrongly seen in {blamed} directories")
    return bool(written) and all(verdicts) and not blamed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    with (
        Pool(2, config=POOL, startd=False) as pool,
        Elasticsearch() as server,
        tempfile.TemporaryDirectory() as scratch,
    ):
        sound = soak(pool, server, Path(scratch), arguments.kills, Random(arguments.seed))
    raise SystemExit(0 if sound else 1)


if __name__ == "__main__":
    main()
