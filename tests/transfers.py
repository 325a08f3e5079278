"""Records of file transfers, as HTCondor 23.9 to 25 write them to an epoch history."""

from archiver.classad.values import to_old_syntax
from tests.ads import QDATE

WRITTEN = QDATE + 3600


def result(url="https://data.example.org/in.dat", size=4000, seconds=2.0, **attributes):
    """What curl_plugin says of a file."""
    usual = {"TransferUrl": url, "TransferType": "download", "TransferSuccess": True, "TransferFileBytes": size}
    times = {"TransferStartTime": WRITTEN - 3, "TransferEndTime": WRITTEN, "ConnectionTimeSeconds": seconds}
    return {name: value for name, value in (usual | times | attributes).items() if value is not None}


def transfers(number, *results, kind="Input", attempt=1, written=WRITTEN, owner="alice", **attributes):
    """A record of 23.9 or 24. Without an `owner` it is as `condor_history -long` prints it, with no banner."""
    values = {"ClusterID": number, f"{kind}PluginResultList": list(results), "NumShadowStarts": attempt, "ProcID": 0}
    values |= attributes | {"EpochWriteDate": written}
    text = "".join(f"{name} = {to_old_syntax(value)}\n" for name, value in values.items() if value is not None)
    banner = f'ClusterId={number} ProcId=0 RunInstanceId={attempt - 1} Owner="{owner}" CurrentTime={written}'
    return text + (f"*** {kind.upper()} {banner}\n" if owner else "\n")


def many_files(count):
    """What Pelican says of each of `count` files. A file's size is its position in the list, from 1."""
    for size in range(1, count + 1):
        tries = {"Attempts": 1, "PelicanClientVersion": "7.24.0", "Endpoint0": f"cache{size % 7}.example.org:8443"}
        tries |= {"TransferTime0": size % 997 / 100 + 0.01, "CacheHit0": size % 3 > 0}
        name = f"{size * 2654435761 % 2**32:08x}.dat"
        yield result(f"osdf:///lab/{name}?authz=hunter2", size, None, TransferFileName=name, DeveloperData=tries)
