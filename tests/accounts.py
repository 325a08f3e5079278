"""Accounting worked out from the raw ads of the varied workload, with HTCondor's own parser and none of our code."""

import re
import time
from collections import Counter, defaultdict
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import classad2

HALF_HOUR = 1800  # midnight is on a multiple of this in each time zone of the tests


def records_in(history):
    return re.findall(r"(?ms).*?^\*\*\*[^\n]*\n", history)


def ads_in(history):
    return [classad2.parseOne(text) for text in re.split(r"^\*\*\*.*\n", history, flags=re.MULTILINE) if text]


def value(ad, name, default=None):
    found = ad.eval(name) if name in ad else default
    return default if found is classad2.Value.Undefined else found


def earlier_runs(ad):
    """Made-up places and times for the runs before the last: they follow each other, each at a site of its own."""
    count = ad["NumJobStarts"] - 1
    if count < 1:
        return []
    first, last = ad["JobStartDate"], ad["JobCurrentStartDate"]
    edges = [first + (last - first) * number // count for number in range(count + 1)]
    return [(f"Elsewhere{number}", edges[number], edges[number + 1]) for number in range(count)]


def epochs_of(ad):
    """The epoch records of a job's runs."""
    last = [(site_of(ad), ad["JobCurrentStartDate"], ad["EnteredCurrentStatus"])] if ad["NumJobStarts"] else []
    for number, (site, start, end) in enumerate([*earlier_runs(ad), *last], 1):
        yield "".join(f"{name} = {ad.lookup(name)!r}\n" for name in ("GlobalJobId", "ClusterId", "ProcId", "Owner")) + (
            f"QDate = {ad['QDate']}\nJobStatus = 2\nNumShadowStarts = {number}\nJobCurrentStartDate = {start}\n"
            f'RequestCpus = {ad["CpusProvisioned"]}\nRemoteUserCpu = 0.0\nMachineAttrGLIDEIN_ResourceName0 = "{site}"\n'
            f"EpochWriteDate = {end}\n*** EPOCH ClusterId={ad['ClusterId']} ProcId={ad['ProcId']}\n"
        )


def site_of(ad):
    return value(ad, "MachineAttrGLIDEIN_ResourceName0", "chtc.example.org") if ad["NumJobStarts"] else None


def key_of(ad, name, site, day):
    if name in ("day", "week", "month"):
        return {"day": f"{day}", "week": f"{day - timedelta(day.weekday())}", "month": f"{day:%Y-%m}"}[name]
    found = site if name == "site" else value(ad, {"user": "Owner", "project": "ProjectName"}.get(name, name))
    if name.endswith("Date"):
        return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(found))
    return str(found).lower() if type(found) is bool else found


def amounts_of(ad, with_attempts):
    """Yield a site, a stretch of time, and amounts that are spread evenly over it."""
    end, site = ad["EnteredCurrentStatus"], site_of(ad)
    is_short = ad["JobStatus"] == 4 and ad["LastRemoteWallClockTime"] < 60
    counts = {"jobs": 1, "starts": ad["NumJobStarts"], "holds": ad.get("NumHolds", 0), "short": is_short}
    counts["failed_jobs"] = int(ad["JobStatus"] == 3 or ad["ExitBySignal"] or ad["ExitCode"] != 0)
    yield site, end, end, counts | {"wait": (ad.get("JobCurrentStartDate", end) - ad["QDate"]) / 3600}
    if not ad["NumJobStarts"]:
        return
    cores, gpus, gibs = ad["CpusProvisioned"], ad.get("RequestGPUs", 0), ad["MemoryProvisioned"] / 1024

    def held(start, stop):
        hours = (stop - start) / 3600
        return {"core_hours": cores * hours, "gpu_hours": gpus * hours, "memory_gib_hours": gibs * hours}

    start = ad["JobCurrentStartDate"]
    last, hours = held(start, end), (end - start) / 3600
    last["cpu_hours"] = (ad["RemoteUserCpu"] + ad["RemoteSysCpu"]) / 3600
    last["good_core_hours"] = cores * ad["CommittedTime"] / 3600
    last["last_gpu_hours"], last["busy_gpu_hours"] = gpus * hours, ad.get("GPUsAverageUsage", 0) * hours
    last["wasted_gpu_hours"] = last["last_gpu_hours"] - last["busy_gpu_hours"]
    last["last_gib_hours"], last["used_gib_hours"] = gibs * hours, min(ad["ResidentSetSize_RAW"] / 2**20, gibs) * hours
    last["wasted_memory_gib_hours"] = last["last_gib_hours"] - last["used_gib_hours"]
    yield site, start, end, last
    for other_site, start, stop in earlier_runs(ad):
        if stop > start:
            yield other_site if with_attempts else site, start, stop, held(start, stop)


def expected_usage(ads, by, since=0, until=2**32, has_attempts=lambda ad: False, only_site=None, zone="UTC"):
    """The figures of each row, by its keys."""
    rows = defaultdict(Counter)

    def day_of(moment):
        return datetime.fromtimestamp(moment, ZoneInfo(zone)).date()

    for ad in ads:
        for site, start, end, amounts in amounts_of(ad, has_attempts(ad)):
            if only_site and site != only_site:
                continue
            if start == end and since <= end < until:
                rows[tuple(key_of(ad, name, site, day_of(end)) for name in by)].update(amounts)
            seconds_by_day = Counter()
            for step in range(start - start % HALF_HOUR, end, HALF_HOUR):
                seconds_by_day[day_of(step)] += max(min(end, until, step + HALF_HOUR) - max(start, since, step), 0)
            for day, seconds in (+seconds_by_day).items():
                share = {name: amount * seconds / (end - start) for name, amount in amounts.items()}
                rows[tuple(key_of(ad, name, site, day) for name in by)].update(share)
    return {key: figures_of(row) for key, row in rows.items()}


def figures_of(row):
    ratios = {
        "good_share": ("good_core_hours", "core_hours"),
        "cpu_efficiency": ("cpu_hours", "core_hours"),
        "gpu_efficiency": ("busy_gpu_hours", "last_gpu_hours"),
        "memory_efficiency": ("used_gib_hours", "last_gib_hours"),
        "starts_per_job": ("starts", "jobs"),
        "holds_per_job": ("holds", "jobs"),
        "short_job_share": ("short", "jobs"),
        "mean_wait_hours": ("wait", "jobs"),
    }
    sums = ["jobs", "failed_jobs", "core_hours", "cpu_hours", "gpu_hours", "memory_gib_hours", "good_core_hours"]
    figures = {name: row[name] for name in [*sums, "wasted_gpu_hours", "wasted_memory_gib_hours"]}
    return figures | {name: row[top] / row[bottom] if row[bottom] else None for name, (top, bottom) in ratios.items()}
