"""Tying a shadow log's errors to their jobs and sites, which the log does not name."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from archiver import workers
from archiver.ads.model import Ad, RawAd
from archiver.ads.other_forms import quote
from archiver.ads.reading import parse
from archiver.config.settings import Config
from archiver.errors import SourceError
from archiver.records.derived import host_of
from archiver.records.document import Document
from archiver.records.normalise import Normaliser
from archiver.sources.pool import bindings, failure_of, find_daemons, query_collector, to_ad, to_raw_ad
from archiver.sources.snapshots.daemons import attributes_of
from archiver.sources.snapshots.events import event_document, job_fields
from archiver.sources.snapshots.jobs import projection
from archiver.sources.snapshots.rows import amount, tier_of
from archiver.sources.snapshots.shadow_lines import ShadowError
from archiver.sources.snapshots.slots import site_of_slot, slot_site_attributes

JobId = tuple[int, int]

_HISTORY_SLACK = 3600  # history is only roughly in order of time
_HOST = re.compile(r"[\w.-]{1,255}", re.ASCII)


class Context(NamedTuple):
    """What the pool knows of the jobs and hosts in some errors."""

    pool: str | None
    jobs: dict[JobId, RawAd]
    sites: dict[str, str | None]  # by host


NO_CONTEXT = Context(None, {}, {})


def look_up(config: Config, pool: str, schedd_name: str, errors: Sequence[ShadowError]) -> Context | None:
    """None when the schedd is not in this pool. Only a worker may call this."""
    daemons = find_daemons(pool, name=schedd_name)
    if not daemons:
        return None
    htcondor = bindings()
    attributes = [*projection(config), "JobCurrentStartDate"]
    wanted = {error.job for error in errors if error.job}
    jobs: dict[JobId, RawAd] = {}
    try:
        schedd = htcondor.Schedd(daemons[0].ad())
        for in_history in (False, True):
            if not (rest := wanted - jobs.keys()):
                break
            workers.beat()
            if in_history:
                since = f"EnteredCurrentStatus < {min(error.at for error in errors) - _HISTORY_SLACK}"
                ads = schedd.history(_any_of(rest), attributes, match=len(rest), since=since)
            else:
                ads = schedd.query(_any_of(rest), attributes)
            for classad in ads:
                values = to_ad(classad).values
                jobs.setdefault((values["clusterid"], values["procid"]), to_raw_ad(classad, schedd_name))
    except (htcondor.HTCondorException, OSError, RuntimeError) as error:
        raise SourceError(f"cannot query {schedd_name}: {failure_of(error)}", "Check that the schedd runs.") from None
    return Context(pool, jobs, _sites(config, pool, {host_of(error.slot) for error in errors if error.slot}))


def _any_of(jobs: Collection[JobId]) -> str:
    ids = " ".join(f"{cluster}.{proc}" for cluster, proc in jobs)
    clusters = [cluster for cluster, _ in jobs]
    in_range = f"ClusterId >= {min(clusters)} && ClusterId <= {max(clusters)}"
    return f'{in_range} && stringListMember(strcat(ClusterId, ".", ProcId), "{ids}")'


def _sites(config: Config, pool: str, hosts: Collection[str]) -> dict[str, str | None]:
    if not (names := " ".join(filter(_HOST.fullmatch, hosts))):
        return {}
    attributes = slot_site_attributes(config.records.site_attributes)
    constraint = f'SlotType =!= "Dynamic" && stringListIMember(Machine, {quote(names)})'
    slots = attributes_of(query_collector(pool, "Startd", ["Name", "Machine", *attributes], constraint))
    return {str(values.get("machine")).lower(): site_of_slot(values, attributes) for values in slots}


def error_document(
    config: Config, normaliser: Normaliser, schedd: str, error: ShadowError, context: Context
) -> Document:
    raw = context.jobs.get(error.job) if error.job else None
    ad = parse(raw) if raw else Ad()
    if (amount(ad.values.get("qdate"), 1e10) or 0) > error.at + 1:  # a later job with the same number
        raw, ad = None, Ad()
    # The ad tells where the job ran last, which may be after this error.
    same_run = 0 < (amount(ad.values.get("jobcurrentstartdate"), 1e10) or 0) <= error.at + 1
    slot = ad.values.get("remotehost") or ad.values.get("lastremotehost")
    same_run = same_run and (not error.slot or host_of(str(slot)) == host_of(error.slot))
    if not same_run:
        for name in (*config.records.site_attributes, "RemoteHost", "LastRemoteHost"):
            ad.put(name.lower(), None)
        ad.put("lastremotehost", error.slot)
    # As a hold reason, the message comes under the same privacy rules as the job's own.
    ad.put("holdreason", error.message)
    if error.job:
        ad.values |= {"clusterid": error.job[0], "procid": error.job[1]}
    job, _ = normaliser.attributes(ad)
    fields = job_fields(normaliser, job, ad, schedd)
    if not same_run and fields["Host"] and (site := context.sites.get(fields["Host"])):
        fields |= {"Site": site, "Tier": tier_of(site)}
        normaliser.privacy.apply_to_derived(fields)
    if raw is None:
        fields["Type"] = None
    # Without the ad, nothing says which words of the message are names to hide.
    message = None if raw is None and config.privacy.pseudonymise else job.get("HoldReason")
    return event_document(
        (schedd, error.identity),
        error.at,
        message,
        EventSource="shadow_log",
        ReasonClass=error.error_class,
        ReasonCode=error.code,
        ReasonSubCode=error.subcode,
        Pool=context.pool,
        **fields,
    )
