"""Runs real workflow systems on the test pool, and saves the ads of their jobs beside this file.

TaskVine's manager and workers listen on every interface, so docs/testing.md runs this in a network namespace.
"""

import argparse
from pathlib import Path

from tests.lab import Pool, wait_until

POOL = [
    "SEC_DEFAULT_AUTHENTICATION_METHODS = CLAIMTOBE",  # FS fails between Snakemake's bindings and a schedd of 23.9
    "RESERVED_DISK = 2000",  # an autosized worker quits if the disk has less room than its slot
]
NODE = """\
executable = /bin/sh
transfer_executable = false
arguments = "-c '$(command)'"
request_memory = 100MB
queue
"""
# `flaky` fails once and is retried. `publish` fails until the file `fixed` exists, which takes a rescue DAG.
DAGS = {
    "node.sub": NODE,
    "main.dag": """\
JOB split node.sub
SPLICE left fits.dag
SUBDAG EXTERNAL inner inner.dag
JOB flaky node.sub
JOB publish node.sub
VARS split command="sleep 1"
VARS flaky command="test $(RETRY) -gt 0"
VARS publish command="test -e fixed || exit 7"
RETRY flaky 2
PARENT split CHILD left inner flaky
PARENT left inner flaky CHILD publish
""",
    "fits.dag": 'JOB fit_1 node.sub\nJOB fit_2 node.sub\nVARS ALL_NODES command="sleep 3"\n',
    "inner.dag": 'JOB plot_1 node.sub\nVARS plot_1 command="sleep 2"\n',
}
MANAGER = """\
import ndcctools.taskvine as vine

manager = vine.Manager(9123, name="fits")
for _ in range(2):
    manager.submit(vine.Task("sleep 2"))
while not manager.empty():
    manager.wait(5)
"""
SNAKEFILE = """\
rule all:
    input: "merged.txt"

rule align:
    output: "sample{number}.txt"
    threads: 2
    shell: "sleep 2; echo {wildcards.number} > {output}"

rule merge:
    input: "sample1.txt", "sample2.txt"
    output: "merged.txt"
    shell: "cat {input} > {output}"
"""


def dagman(pool, shell):
    for name, text in DAGS.items():
        pool.write(name, text)
    for _ in range(2):
        shell("condor_submit_dag main.dag")
        wait_until(lambda: not pool.schedds[0].queue(), 300, "the DAG to end", 1)
        pool.write("fixed", "")


def taskvine(pool, shell):
    """One worker from `vine_submit_workers` ends when it is idle, and one from `vine_factory` is removed."""
    pool.write("manager.py", MANAGER)
    pool.write("which", '#!/bin/sh\ncommand -v "$1"\n', 0o755)  # the unpacked Debian has none
    shell(
        "vine_submit_workers -T condor --scratch-dir . --autosize -t 10 -E '-d all -o worker.log' 127.0.0.1 9123 1",
        "timeout 100 python manager.py",
    )
    wait_until(lambda: not pool.schedds[0].queue(), 300, "the worker to end", 1)
    shell(
        "catalog_server -I 127.0.0.1 -u 127.0.0.1 & catalog=$!",
        "vine_factory -T condor -M fits -S $PWD/factory -w 1 -W 1 --autosize --debug-workers &",
        "factory=$!",
        "timeout 100 python manager.py",
        "kill $factory $catalog; wait",
        "condor_rm -all || true",  # the factory can leave its worker running
    )


def snakemake(pool, shell):
    pool.write("Snakefile", SNAKEFILE)
    shell("snakemake --executor htcondor --jobs 4 --cores 8 --default-resources getenv=True")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environment", help="a conda environment under /tmp with TaskVine and Snakemake")
    parser.add_argument("--only", help="dagman, taskvine or snakemake")
    arguments = parser.parse_args()
    for system in (dagman, taskvine, snakemake):
        if arguments.only not in (None, system.__name__):
            continue
        with Pool(1, config=POOL) as pool:
            (schedd,) = pool.schedds

            def shell(*lines, pool=pool, schedd=schedd):
                variables = f"PATH={arguments.environment}/bin:$PATH:$PWD HOME=$PWD USER=nobody CATALOG_HOST=127.0.0.1"
                schedd.run("sh", "-ec", "\n".join([f"export {variables}", *lines]), timeout=400)

            system(pool, shell)
            wait_until(lambda schedd=schedd: not schedd.queue(), 300, "the queue to drain", 1)
            ads = pool.run("condor_history", "-file", schedd.history_file, "-forwards", "-long")
            ads = ads.replace(str(pool.directory), "/pool").replace(arguments.environment, "/opt/conda")
            Path(__file__).with_name(f"{system.__name__}.long").write_text(ads)


if __name__ == "__main__":
    main()
