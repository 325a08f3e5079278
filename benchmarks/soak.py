"""Jobs keep finishing on two real schedds while the archiver, the schedds and the server are killed at random.

One archiver reads remote history, and another the per-job directories, each into an archive of its own. At the end
both archives are compared by id with what the schedds wrote.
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

from tests.lab import Elasticsearch, LabError, Pool, run_cli, start_cli, wait_until

JOB = "universe = local\nexecutable = /bin/true\nqueue 5"
POOL = ["SCHEDD_INTERVAL = 2", "START_LOCAL_UNIVERSE = TotalLocalJobsRunning < 10"]


def keep_submitting(pool, stop):
    while not stop.wait(0.5):
        for schedd in pool.schedds:
            with contextlib.suppress(LabError):  # it has just been killed
                pool.submit(schedd, JOB)


def written_ids(pool):
    texts = (schedd.history_file.read_text() for schedd in pool.schedds)
    return [found for text in texts for found in re.findall(r'^GlobalJobId = "(.*)"$', text, re.MULTILINE)]


def soak(pool, server, scratch, kills, random):
    directories = [word for schedd in pool.schedds for word in ("--per-job-dir", schedd.per_job_dir)]
    commands = {
        name: ["run", *source, "--url", server.url, "--index-prefix", name, "--state-dir", scratch / name]
        for name, source in (("remote", ["--pool", pool.address, "--interval", "1"]), ("per-job", directories))
    }
    archivers = {name: start_cli(*command) for name, command in commands.items()}
    stop, victims = threading.Event(), Counter()
    submitter = threading.Thread(target=keep_submitting, args=(pool, stop))
    submitter.start()
    try:
        for _ in range(kills):
            time.sleep(random.uniform(0.5, 4))
            victim = random.choices([*archivers, "schedd", "server"], weights=[35, 35, 24, 6])[0]
            victims[victim] += 1
            if victim in archivers:
                archivers[victim].kill()
                archivers[victim].close()
                archivers[victim] = start_cli(*commands[victim])
            elif victim == "schedd":
                random.choice(pool.schedds).kill()
            else:
                server.kill()
                server.start()
    finally:
        stop.set()
        submitter.join()
        for archiver in archivers.values():
            archiver.close()
    for schedd in pool.schedds:
        schedd.wait_up()
        wait_until(lambda schedd=schedd: not schedd.queue("JobStatus != 5", "ClusterId"), 300, "the queue to drain")
    print("killed:", ", ".join(f"{victim} {count} times" for victim, count in sorted(victims.items())))
    written = written_ids(pool)
    print(f"the schedds wrote {len(written)} records of {len(set(written))} jobs")
    sound = True
    for name, command in commands.items():
        before = server.count(f"{name}-jobs-*")
        last_pass = run_cli(*command, "--once")
        stored = Counter(server.ids(f"{name}-jobs-*"))
        missing, doubled = len(set(written) - stored.keys()), sum(count > 1 for count in stored.values())
        print(f"{name}: {before} archived under fire, {len(stored)} after one more pass")
        print(f"{name}: {missing} missing, {doubled} doubled")
        sound = sound and bool(written) and not (missing or doubled or last_pass.status)
    return sound


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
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
