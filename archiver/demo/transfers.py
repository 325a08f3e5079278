"""Made-up file transfers for the demo's jobs. `SLOW_CACHE` is slow, and often gives up."""

from collections.abc import Iterator, Mapping
from random import Random
from typing import Any

from archiver.classad.model import AdKind, RawAd
from archiver.classad.quoting import to_old_syntax

SLOW_CACHE = "cache-west.example.org:8443"
_JOB_ATTRIBUTES = ("ClusterId", "ProcId", "NumShadowStarts", "Owner", "MATCH_GLIDEIN_CMSSite")
_BYTES_PER_SECOND = {"cache-east.example.org:8443": 90e6, "cache-north.example.org:8443": 60e6, SLOW_CACHE: 4e6}


def transfer_records(job: Mapping[str, Any]) -> Iterator[RawAd]:
    """The records of a job's last run: an input through a cache, and for some an output by HTTPS."""
    random = Random(job["ClusterId"])
    cache, size = random.choice(list(_BYTES_PER_SECOND)), job["BytesRecvd"]
    seconds = round(size / _BYTES_PER_SECOND[cache] * random.uniform(0.7, 1.4), 3)
    url = f"osdf:///example/data/{job['Owner']}/input-{job['ClusterId']}.tar"
    result = {"TransferUrl": url, "TransferSuccess": True, "TransferFileBytes": size}
    result["DeveloperData"] = {"Attempts": 1, "Endpoint0": cache, "TransferTime0": seconds}
    if job.get("ExitCode") != 0 and (cache == SLOW_CACHE or random.random() < 0.1):
        error = "cancelled a transfer that was too slow" if cache == SLOW_CACHE else "server returned 404 Not Found"
        result |= {"TransferSuccess": False, "TransferFileBytes": 0, "TransferError": error}
    yield _record(job, "Input", job["JobCurrentStartDate"] + 1, result)
    if job.get("ExitCode") == 0 and random.random() < 0.5:
        url, size = f"https://store.example.org/results/{job['ClusterId']}.root", job["BytesSent"]
        result = {"TransferUrl": url, "TransferSuccess": True, "TransferFileBytes": size}
        result["ConnectionTimeSeconds"] = round(size / 25e6 * random.uniform(0.7, 1.4), 3)
        yield _record(job, "Output", job["EnteredCurrentStatus"], result)


def _record(job: Mapping[str, Any], direction: str, written: int, result: dict[str, Any]) -> RawAd:
    values = {name: job[name] for name in _JOB_ATTRIBUTES if name in job}
    values |= {f"{direction}PluginResultList": [result], "EpochWriteDate": written}
    text = "".join(f"{name} = {to_old_syntax(value)}\n" for name, value in values.items())
    return RawAd(text, "sample", 0, role=AdKind.TRANSFER)
