"""Writes the files of a checkout that are made from declarations in the code. `make generate` runs this module."""

import inspect
import json
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import SecretStr

from archiver.config.loading import SettingPath, setting_keys
from archiver.config.settings import Config
from archiver.config.values import SettingsTable
from archiver.core.times import DAY
from archiver.daemon.alert_rules import alert_rules
from archiver.dashboards.kibana.saved_objects import dashboard_files
from archiver.records.fields import Fields, Record, field_types
from archiver.records.jobs.attributes import JobAttributes
from archiver.records.jobs.model import AttemptFields, CmsFields, GenericFields, Remainder, WorkflowFields
from archiver.records.kinds import HISTORY_KINDS, JOB_KINDS, KINDS
from archiver.store.templates import template_files

_JOB_GROUPS: dict[str, type[Fields]] = {
    "Derived for every job": GenericFields,
    "Derived for CMS jobs": CmsFields,
    "Derived for workflows": WorkflowFields,
    "Attempts": AttemptFields,
    "The rest of the ad": Remainder,
}


def _field_table(model: type[Fields], without: type[Fields] = Fields) -> list[str]:
    types = field_types(model)
    fields = {
        field.alias or name: field for name, field in model.model_fields.items() if name not in without.model_fields
    }
    rows = (f"| `{name}` | {types[name].kind} | {field.description or ''} |" for name, field in fields.items())
    return ["| Field | Type | Meaning |", "|---|---|---|", *rows, ""]


def _attribute_group(model: type[Fields]) -> list[str]:
    by_type = defaultdict(list)
    for name, mapped in field_types(model).items():
        by_type[mapped.kind].append(f"`{name}`")
    rows = (f"| {kind} | {', '.join(names)} |" for kind, names in by_type.items())
    return [model.__doc__ or "", "", "| Type | Attributes |", "|---|---|", *rows, ""]


def _field_reference() -> str:
    lines = ["", "## Every document", "", *_field_table(Record)]
    for title, model in _JOB_GROUPS.items():
        lines += [f"## {title}", "", *_field_table(model)]
    lines += ["## Job attributes", "", "HTCondor's manual says what these mean.", ""]
    for group in JobAttributes.__bases__:
        lines += _attribute_group(group)
    for kind in KINDS:
        record = KINDS[kind].model
        if kind not in JOB_KINDS:
            period = "YYYY.MM" if kind in HISTORY_KINDS else "YYYY.MM.DD"
            lines += [
                f"## `PREFIX-{kind}-{period}`",
                "",
                inspect.getdoc(record) or "",
                "",
                *_field_table(record, Record),
            ]
    return "\n".join(lines)


_HEADING = """\
# condor-archiver reads /etc/condor-archiver/config.toml, or the file that --config names.
# Each setting is shown with its default, or with an example where it has none. Remove the # to set it.
# A time is seconds, or has a unit: "90s", "3m", "12h", "30d". A secret's file may be a bare name, which is looked
# for in /etc/condor-archiver/credentials. After a change, run `condor-archiver doctor` and reload the service.
"""
# Examples for settings whose default is empty or depends on the machine, by whole key or by last name.
_EXAMPLES: dict[str, Any] = {
    "state_dir": "/var/lib/condor-archiver",
    "pool": ["cm1.example.org:9618,cm2.example.org:9618"],
    "schedd": ["ap*.example.org"],
    "per_job_dir": ["/var/lib/condor/per-job"],
    "encoding": "latin-1",
    "workers": 4,
    "kibana_url": "https://kibana.example.org:5601",
    "metrics_port": 9716,
    "username": "condor-archiver",
    "password_file": "password",
    "api_key_file": "api-key",
    "bearer_token_file": "bearer-token",
    "ca_file": "ca.pem",
    "client_cert": "client.pem",
    "client_key": "client.key",
    "proxy": "http://proxy.example.org:3128",
    "space": "condor",
    "tenant": "condor",
    "startds": ["*.example.org"],
    "move_to": "/var/lib/condor-archiver/archived",
    "promote": {"Experiment": "keyword"},
    "error_patterns": {"quota": "Disk quota exceeded"},
    "drop": ["Args", "Arguments"],
    "allow": ["Owner", "Request*", "Remote*"],
    "pseudonymise": ["@people"],
    "key_file": "pseudonym-key",
    "functions": ["/etc/condor-archiver/hooks.py:enrich"],
    "tables": ["/etc/condor-archiver/projects.csv"],
    "core_hour_price": 0.02,
    "gpu_hour_price": {"*A100*": 1.5, "*": 0.5},
    "mail.starttls": True,
    "mail.ca_file": "mail-ca.pem",
    "mail.password_file": "mail-password",
    "workspace": "condor",
    "notify.mail": ["operators@example.org"],
    "webhook_file": "webhook",
    "web_url": "https://pool.example.org",
    "links.site": {"Tickets": "https://tickets.example.org/search?site={name}"},
    "links.task": {"Request": "https://requests.example.org/{name}"},
    "links.schedd": {"Machine": "https://monitoring.example.org/hosts/{name}"},
    "socket": "/srv/condor-archiver/web.sock",
    "socket_group": "condor-archiver-proxy",
    "proxy_secret_file": "proxy-secret",
    "hosts": ["pool.example.org"],
    "user_header": "X-Remote-User",
    "operators": ["ann"],
    "factory_pools": ["factory.example.org:9618"],
    "factory_urls": ["https://factory.example.org/factory/monitor"],
    "shadow_logs": {"ap1.example.org": "/var/log/condor/ShadowLog"},
}
_BY_MACHINE = ("state_dir", "workers")


class _Setting(NamedTuple):
    key: SettingPath
    meaning: str
    default: str | None  # in TOML


def _table_of(key: SettingPath) -> type[SettingsTable]:
    return Config.model_fields[key[0]].annotation if len(key) == 2 else Config  # type: ignore[return-value]


def _toml(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_toml(name)} = {_toml(item)}" for name, item in value.items()) + " }"
    return json.dumps(value.get_secret_value() if isinstance(value, SecretStr) else value)


def _settings() -> Iterator[_Setting]:
    for key in setting_keys():
        field = _table_of(key).model_fields[key[-1]]
        default = None if key[-1] in _BY_MACHINE else field.get_default(call_default_factory=True)
        if type(default) is int and default >= DAY and default % DAY == 0:
            default = f"{default // DAY}d"
        meaning = " ".join((field.description or "").split())
        yield _Setting(key, meaning, None if default in (None, [], {}) else _toml(default))


def _comment(text: str) -> list[str]:
    return textwrap.wrap(text, 118, initial_indent="# ", subsequent_indent="# ")


def example_config() -> str:
    lines, table = [_HEADING], ""
    for key, meaning, default in _settings():
        if len(key) == 2 and key[0] != table:
            table = key[0]
            lines += ["", *_comment(_table_of(key).__doc__ or ""), f"[{table}]", ""]
        example = _EXAMPLES.get(".".join(key)) or _EXAMPLES.get(key[-1], "90d" if table == "retention" else "...")
        value = default or _toml(example)
        if len(value) > 100:
            value = value.replace("[", "[\n#    ").replace(", ", ",\n#    ").replace("]", ",\n#]")
        lines += [*_comment(meaning if default else f"{meaning} For example:"), f"#{key[-1]} = {value}", ""]
    return "\n".join(lines)


def _settings_reference() -> str:
    lines, table = [], None
    for key, meaning, default in _settings():
        if key[:-1] != table:
            table = key[:-1]
            title = [f"### `[{key[0]}]`", "", _table_of(key).__doc__ or ""] if table else ["### Top level"]
            lines += ["", *title, "", "| Key | Default | Meaning |", "|---|---|---|"]
        lines.append(f"| `{key[-1]}` | {f'`{default}`' if default else ''} | {meaning} |")
    return "\n".join(lines) + "\n"


_MARK = "<!-- `make generate` writes the rest of this page. -->\n"


def generated_files(checkout: Path) -> dict[Path, bytes]:
    files = {checkout / "mappings" / name: content for name, content in template_files().items()}
    files |= {checkout / "kibana" / name: content for name, content in dashboard_files().items()}
    files[checkout / "systemd/config.toml"] = example_config().encode()
    files[checkout / "systemd/condor-archiver.rules.yml"] = alert_rules().encode()
    for name, tables in (("configuration.md", _settings_reference()), ("fields.md", _field_reference())):
        page = checkout / "docs" / name
        files[page] = (page.read_text(encoding="utf-8").partition(_MARK)[0] + _MARK + tables).encode()
    return files


if __name__ == "__main__":
    for path, content in generated_files(Path(__file__).parents[1]).items():
        path.write_bytes(content)
