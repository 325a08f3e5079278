"""Finds the job and site of each error in a shadow log, which the log itself does not give."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import classad2

from archiver.classad.model import Ad, RawAd
from archiver.classad.quoting import quote
from archiver.classad.reading import parse
from archiver.condor import guard
from archiver.condor.bindings import bindings, querying, to_raw_ad
from archiver.condor.collector import NOT_DYNAMIC, Daemon, evaluated_values, query_collector
from archiver.condor.job_queue import JobId, job_id
from archiver.config.settings import Config
from archiver.core.times import HOUR
from archiver.ingest.sampling.events import event_document, job_fields
from archiver.ingest.sampling.shadow_lines import ShadowLogEntry
from archiver.ingest.sampling.slots import site_of_slot, slot_site_attributes
from archiver.records.document import Document
from archiver.records.jobs.normalise import Normaliser
from archiver.records.jobs.requests import amount_from_text
from archiver.records.site_and_account import host_of
from archiver.records.snapshots.rows import tier_and_country

_HISTORY_SLACK = HOUR  # history is only roughly in order of time
_HOST = re.compile(r"[\w.-]{1,255}", re.ASCII)


class JobLookup(NamedTuple):
    """What the pool knows of the jobs and hosts in some errors."""

    pool: str | None
    jobs: dict[JobId, RawAd]
    sites: dict[str, str | None]  # by host


NOTHING_FOUND = JobLookup(None, {}, {})


def look_up(config: Config, daemon: Daemon, errors: Sequence[ShadowLogEntry]) -> JobLookup:
    """Find the errors' jobs in the queue or history, and their hosts' sites. Only a worker may call this."""
    job_ids = {error.job for error in errors if error.job}
    jobs: dict[JobId, RawAd] = {}
    for in_history in (False, True):
        if not (rest := job_ids - jobs.keys()):
            break
        # There are at most a batch of them, and a schedd follows no references to send whole ads.
        with querying(f"cannot query {daemon.name}", "Check that the schedd runs."):
            schedd = bindings().Schedd(daemon.ad())
            if in_history:
                oldest = min(error.at for error in errors) - _HISTORY_SLACK
                # Bindings before 25.0.8, and 25.1 to 25.6, reject a string here.
                since = classad2.ExprTree(f"({guard.number('EnteredCurrentStatus')} < {oldest}) =?= true")
                ads = schedd.history(_any_of(rest), [], match=len(rest), since=since)
            else:
                ads = schedd.query(_any_of(rest), [])
        for classad in ads:
            jobs.setdefault(job_id(classad), to_raw_ad(classad, daemon.name))
    hosts = {host_of(error.slot) for error in errors if error.slot}
    return JobLookup(daemon.pool, jobs, _sites(config, daemon.pool, hosts))


def _any_of(jobs: Collection[JobId]) -> str:
    ids = " ".join(f"{cluster}.{proc}" for cluster, proc in jobs)
    clusters = [cluster for cluster, _ in jobs]
    in_range = f"{guard.number('ClusterId')} >= {min(clusters)} && {guard.number('ClusterId')} <= {max(clusters)}"
    return f'{in_range} && stringListMember(strcat(unparse(ClusterId), ".", unparse(ProcId)), "{ids}")'


def _sites(config: Config, pool: str, hosts: Collection[str]) -> dict[str, str | None]:
    if not (names := " ".join(filter(_HOST.fullmatch, hosts))):
        return {}
    attributes = slot_site_attributes(config.records.site_attributes)
    constraint = f"{NOT_DYNAMIC} && stringListIMember({guard.string('Machine')}, {quote(names)})"
    slots = evaluated_values(query_collector(pool, "Startd", ["Name", "Machine", *attributes], constraint))
    return {str(values.get("machine")).lower(): site_of_slot(values, attributes) for values in slots}


def error_document(
    config: Config, normaliser: Normaliser, schedd: str, error: ShadowLogEntry, lookup: JobLookup
) -> Document:
    raw = lookup.jobs.get(error.job) if error.job else None
    ad = parse(raw) if raw else Ad()
    if (amount_from_text(ad.values.get("qdate"), 1e10) or 0) > error.at + 1:  # a later job with the same number
        raw, ad = None, Ad()
    # The ad tells where the job ran last, which may be after this error.
    same_run = 0 < (amount_from_text(ad.values.get("jobcurrentstartdate"), 1e10) or 0) <= error.at + 1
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
    job = normaliser.attributes(ad).job
    fields = job_fields(normaliser, job, ad, schedd)
    if not same_run and fields["Host"] and (site := lookup.sites.get(fields["Host"])):
        fields |= {"Site": site, **tier_and_country(site)}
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
        Pool=lookup.pool,
        **fields,
    )
