"""Finds a job's site, project and group. The names in `values`, a whole ad, and in `attributes` are in lower case."""

import re
from collections.abc import Sequence

from archiver.condor.codes import JobStatus
from archiver.records.fields import Values

STATUS_NAMES = {status.value: status.name.title().replace("_", "") for status in JobStatus}
_HOST_ATTRIBUTES = ("remotehost", "lastremotehost")
_NO_SITE = frozenset({"", "unknown", "undefined", "local job"})


def split_names(text: str) -> list[str]:
    """Split a list such as `DESIRED_Sites` at commas and blanks, and drop repeats."""
    return list(dict.fromkeys(text.replace(",", " ").split()))


def host_of(slot: str) -> str:
    return slot.rpartition("@")[2].lower()


def site_of(values: Values, attributes: Sequence[str], *, is_cms: bool = False) -> str | None:
    """Return the site, from the first of the attributes that names one."""
    for name in attributes:
        site = values.get(name)
        if type(site) is not str or site.lower() in _NO_SITE or site.startswith("$$("):
            continue
        if name not in _HOST_ATTRIBUTES:
            return site.removesuffix("_Disk")
        if not is_cms:  # among CMS's site names, a domain would mislead
            return _domain_of(host_of(site))
    return None


def _domain_of(host: str) -> str:
    """Return the host's DNS domain, or `local`. The domain stands for the site on a pool that names none."""
    domain = host.partition(".")[2]
    return domain if domain and not re.fullmatch(r"[\d.]+", domain) else "local"


def account_of(values: Values, attributes: Sequence[str]) -> str | None:
    """Return the project or group, from the first of the attributes that names one."""
    for name in attributes:
        value = values.get(name)
        if type(value) not in (str, int):
            continue
        account = _without_user(str(value), values) if name == "accountinggroup" else str(value).strip()
        if account:
            return account
    return None


def group_of(values: Values, attributes: Sequence[str]) -> str | None:
    """Return the group in lower case, since the negotiator takes a name in any letter case for one group."""
    group = account_of(values, attributes)
    return group and group.lower()


def _without_user(accounting_group: str, values: Values) -> str:
    """Return the group in `GROUP.USER`. Both parts may hold dots, and either may be missing."""
    for user in (values.get("acctgroupuser"), values.get("owner")):
        if accounting_group == user:
            return ""
        if accounting_group.endswith(f".{user}"):
            return accounting_group.removesuffix(f".{user}")
    return accounting_group.rpartition(".")[0] or accounting_group
