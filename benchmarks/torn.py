"""Measures how many of the jobs that torn records spoil are noticed in remote history, and the false alarms.

A real schedd serves 600 varied records, of which every tenth is cut at a random byte. It does not crash, so the
archiver has only the ads to go by. Then it is killed before each cut. False alarms are counted on records that are not
cut, and on the files that are named.
"""

import argparse
import os
import re
import tempfile
import time
from collections import Counter
from pathlib import Path
from random import Random

from archiver.classad.formats.framing import NoAdsError, read_raw_ads
from archiver.classad.model import Format
from archiver.condor.collector import find_daemons
from archiver.config import Config
from archiver.config.settings import HistorySettings
from archiver.core.logs import configure_logging
from archiver.core.times import ALL_TIME
from archiver.ingest.conversion import Converter
from archiver.ingest.sources.history.mixtures import AdText, sign_of_mixture
from archiver.ingest.sources.history.reader import HistoryReader
from archiver.ingest.sources.history.sync import HistorySync
from archiver.ingest.sources.history.tears import note_crashes
from archiver.records.precedence import MAYBE_TORN
from archiver.state import State
from benchmarks.varied import history_text
from tests.lab import Pool, wait_until

ORDERS = {"alphabetical": str, "by length": lambda name: (len(name), name.lower())}


def varied_records(count, seed, order, **options):
    """Return the text of each record, with its attributes in one of the orders in which HTCondor writes them."""
    records = []
    for record in re.findall(r"(?s).*?\n\*\*\* [^\n]*\n", history_text(count, seed=seed, **options)):
        *lines, banner = record.splitlines(keepends=True)
        records.append("".join(sorted(lines, key=lambda line: ORDERS[order](line.partition(" ")[0]))) + banner)
    return records


def tear(records, seed):
    """Cut every tenth record. Return the history, and the ids of the jobs that were cut."""
    random = Random(seed)
    cuts = {at: random.randrange(1, len(records[at])) for at in range(5, len(records) - 1, 10)}
    history = "".join(record[: cuts.get(at)] for at, record in enumerate(records))
    return history, {AdText(records[at]).string("GlobalJobId") for at in cuts}


def read_remotely(pool, history, *, tool=False, state=None):
    """Return the documents by id, and the gaps."""
    pool.schedds[0].history_file.write_text("")
    pool.schedds[0].append_history(history)
    reader = HistoryReader(find_daemons(pool.address)[0], "jobs", HistorySettings(use_tool=tool))
    with tempfile.TemporaryDirectory() as directory:
        state = state or State(Path(directory))
        ads = [raw for batch in HistorySync(reader, state, "", list).all_records(ALL_TIME) for raw in batch.ads]
        documents = Converter(Config(), archiving=False).convert(ads, "").documents
        return {document.key.id: document.body for document in documents}, state.gaps.open()


def measure(pool, records, seed, **options):
    """Count what becomes of the jobs that are not cut themselves."""
    truth, _ = read_remotely(pool, "".join(records))
    history, cut = tear(records, seed)
    served, gaps = read_remotely(pool, history, **options)
    counts = Counter({"tears": len(cut), "flagged with no tear": sum(map(_pop_flag, truth.values()))})
    for job_id in truth.keys() - cut:
        is_in_gap = any(gap.since <= truth[job_id]["RecordTime"] <= gap.until for gap in gaps)
        if job_id not in served:
            counts.update({"missing": 1, "missing, in a gap": is_in_gap})
            continue
        is_flagged = _pop_flag(served[job_id])
        is_wrong = served[job_id] != truth[job_id]
        is_other_user = served[job_id]["UserName"] != truth[job_id]["UserName"]
        for name, applies in {"wrong": is_wrong, "wrong user": is_other_user, "right": not is_wrong}.items():
            counts.update({name: applies, f"{name}, flagged": applies and is_flagged})
    return counts


def restart(pool, stop):
    """Call `stop`, and return the time at which the master has started the schedd again."""
    before = find_daemons(pool.address)[0].started
    wait_until(lambda: time.time() > before + 1)
    stop()
    return wait_until(lambda: next((each.started for each in find_daemons(pool.address) if each.started > before), 0))


def measure_crash(pool, seed, order):
    """Kill the schedd. Five jobs end before that, 10 s apart, the sixth is cut, and two end after the restart."""
    with tempfile.TemporaryDirectory() as directory:
        state = State(Path(directory))
        note_crashes(Config(), state, pool.address)
        started = restart(pool, pool.schedds[0].kill)
        note_crashes(Config(), state, pool.address)
        return measure(pool, varied_records(8, seed, order, start=started - 55, per_day=8640), seed, state=state)


def _pop_flag(body):
    flags = body.pop("flags", [])
    if others := [flag for flag in flags if flag != MAYBE_TORN]:
        body["flags"] = others
    return MAYBE_TORN in flags


def false_alarms(paths):
    """Return the signs found in the files' ads, with None for an ad that has none."""
    signs = Counter()
    for file in (file for path in paths for file in (path, *path.rglob("*")) if file.is_file()):
        with file.open("rb") as stream:
            try:
                ads = [raw for raw in read_raw_ads(stream, str(file)) if raw.form is Format.LONG]
            except NoAdsError:
                continue
        signs.update(sign_of_mixture(AdText(raw.text)) for raw in ads)
    return signs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help="files or directories of ads that are not torn")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--crashes", type=int, default=30, help="for each order")
    arguments = parser.parse_args()
    configure_logging("critical")
    with Pool(1, startd=False) as pool:
        os.environ.update(pool.tools_env)
        for order in ORDERS:
            for tool in (False, True):
                counts = Counter()
                for seed in range(1, arguments.seeds + 1):
                    counts.update(measure(pool, varied_records(600, seed, order), seed, tool=tool))
                print(
                    f"{order}, through {'condor_history' if tool else 'the bindings'}: {dict(sorted(counts.items()))}"
                )
            counts = Counter()
            for seed in range(1, arguments.crashes + 1):
                counts.update(measure_crash(pool, seed, order))
            print(f"{order}, after crashes: {dict(sorted(counts.items()))}")
    records = varied_records(20_000, 0, "alphabetical")
    started = time.process_time()
    alarms = sum(bool(sign_of_mixture(AdText(record))) for record in records)
    microseconds = (time.process_time() - started) / len(records) * 1e6
    print(f"{len(records)} uncut records: {alarms} with a sign, {microseconds:.0f} µs of CPU each")
    signs = false_alarms(arguments.paths)
    print(f"{signs.total()} ads in the files: signs { ({sign: count for sign, count in signs.items() if sign}) }")


if __name__ == "__main__":
    main()
