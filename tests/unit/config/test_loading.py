import os
import re
import tomllib
from pathlib import Path

import pytest

from archiver.config import Config, load_config, values
from archiver.config.loading import setting_keys
from archiver.core.errors import UsageError
from archiver.generate import example_config
from archiver.records.kinds import HISTORY_KINDS, KINDS
from archiver.store.access import login_headers
from tests.lab import run_cli


@pytest.fixture
def load(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("CONDOR_ARCHIVER_")]:
        monkeypatch.delenv(name)

    def load(text, encoding="utf-8", **flags):
        (tmp_path / "site.toml").write_bytes(text.encode(encoding))
        return load_config(tmp_path / "site.toml", flags)

    return load


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('index_prefx = "a"', "index_prefx: is not a setting (did you mean index_prefix?)"),
        ('index-prefix = "a"', "index-prefix: is not a setting (did you mean index_prefix?)"),
        ('[server]\npasword_file = "a"', "server.pasword_file: is not a setting (did you mean server.password_file?)"),
        ("[retension]\njobs = 0", "retension: is not a setting (did you mean retention?)"),
        ('[retention]\nurl = "a"', "retention.url: is not a setting (did you mean url?)"),
        ('pseudonymize = ["a"]', "pseudonymize: is not a setting (did you mean privacy.pseudonymise?)"),
        (
            '[per_job]\nafter = "delte"',
            "per_job.after: should be 'delete-later', 'delete', 'move' or 'leave' (did you mean 'delete'?)",
        ),
        ('[records.promote]\nA = "keywrd"', "(did you mean 'keyword'?)"),
        ('[privacy]\ndrop = ["@peple"]', "privacy.drop: has no group @peple (did you mean @people?)"),
        ('[privacy]\npseudonymise = ["Owner"]', "privacy: pseudonymise needs key or key_file"),
        ("[retention]\njobs = 365", 'retention.jobs: should be 0, or a day or more with its unit, such as "365d"'),
        ('interval = "soon"', "interval: should be seconds, or a duration"),
        ("interval = nan", "interval: should be"),
        ("workers = 0", "workers: should be greater than or equal to 1"),
        ("workers = true", "workers: should be a number"),
        ('shard = "0/2"', "shard: should be I/N"),
        ('index_prefix = "Condor*"', "index_prefix: should be lower-case"),
        ('url = "host:9200"', "url: should look like https://host:9200"),
        ('pool = "host:99999"', "pool: should be a collector's HOST"),
        ('state_dir = "~no-such-user/state"', "state_dir: there is no home directory for ~no-such-user"),
        ('server = "a"', "server: should be a table, headed [server]"),
        ('[server]\nusername = "a"', "server: username and password (or password_file) go together"),
        ('[server]\napi_key = "a"\nbearer_token = "b"', "server: give only one of api_key and bearer_token"),
        ('[server]\napi_key_file = "/no/such"', "server: api_key_file: cannot read /no/such: No such file"),
        ('[server]\nca_fingerprint = "AB:CD"', "server.ca_fingerprint: should be the 64 hex digits"),
        (f'[server]\nca_fingerprint = "{"a" * 64}"', "server.ca_fingerprint needs a url that starts with https://"),
        (f'[kibana]\nca_fingerprint = "{"a" * 64}"\nverify_tls = false', "give only one of ca_fingerprint and verify"),
        ('[server]\ncloud_id = "my-deployment"', "server.cloud_id: should be the deployment's whole Cloud ID"),
        ('url = "https://a"\n[server]\ncloud_id = "x:aG9zdCRlcyRrYg=="', "give only one of url and server.cloud_id"),
        ("url = http://host", "is not valid TOML: Invalid value (at line 1, column 7)"),
    ],
)
def test_an_error_names_the_file_the_key_and_the_nearest_spelling(load, tmp_path, text, expected):
    with pytest.raises(UsageError) as caught:
        load(text)
    assert caught.value.problem.startswith(str(tmp_path / "site.toml"))
    assert expected in caught.value.problem


def test_every_fault_is_reported_at_once_with_status_2(tmp_path):
    (tmp_path / "site.toml").write_text('intervl = 1\nlog_level = "inf"')
    result = run_cli("status", "--config", tmp_path / "site.toml")
    assert (result.status, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert "did you mean interval?" in result.stderr
    assert "did you mean 'info'?" in result.stderr


def test_flags_beat_variables_which_beat_the_file(load, monkeypatch):
    monkeypatch.setenv("CONDOR_ARCHIVER_INTERVAL", "2m")
    monkeypatch.setenv("CONDOR_ARCHIVER_WORKERS", "2")
    monkeypatch.setenv("CONDOR_ARCHIVER_HISTORY_EPOCHS", "true")
    config = load('index_prefix = "file"\ninterval = 1\nworkers = 1\n[history]\ntimeout = 7', workers=3, pool=[])
    assert (config.index_prefix, config.interval, config.workers) == ("file", 120, 3)
    assert (config.history.epochs, config.history.timeout) == (True, 7)


def test_an_error_blames_the_flag_or_variable_that_gave_the_value(load, monkeypatch):
    with pytest.raises(UsageError, match=r"^--index-prefix: should be lower-case"):
        load("", index_prefix="A")
    monkeypatch.setenv("CONDOR_ARCHIVER_SERVER_TIMEOUT", "never")
    with pytest.raises(UsageError, match=r"^CONDOR_ARCHIVER_SERVER_TIMEOUT: should be seconds"):
        load("")
    monkeypatch.setenv("CONDOR_ARCHIVER_INTERVL", "1")
    with pytest.raises(UsageError, match="Did you mean CONDOR_ARCHIVER_INTERVAL"):
        load("")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_read(load, encoding):
    assert load('# Zürich\r\nindex_prefix = "zh"\r\n', encoding).index_prefix == "zh"


@pytest.mark.parametrize(
    "text",
    [
        'url = "https://user:hunter2/x@host"',
        'url = "https://user:hunter2#x@host"',
        'url = ["https://user:hunter2 x@host"]',
        'url = "user:hunter2@host:9200"',
        '[server]\npassword = "hunter2"',
        '[server]\npasswd = "hunter2"',
        '[server]\nusername = "a"\npassword = ["hunter2"]',
        "[server]\npassword = hunter2",
    ],
)
def test_a_refused_secret_is_not_repeated(load, text):
    with pytest.raises(UsageError) as caught:
        load(text)
    assert "hunter2" not in str(caught.value)


def test_a_bare_file_name_is_a_credential_inside_the_service_and_outside_it(load, tmp_path, monkeypatch):
    for name in ("etc/key", "run/secret_key", "run/own"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"{name}\n")
    monkeypatch.setattr(values, "CREDENTIALS", tmp_path / "etc")
    assert load('server.api_key_file = "key"').server.secret("api_key") == "etc/key"
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path / "run"))
    assert load('server.api_key_file = "key"').server.secret("api_key") == "run/secret_key"
    assert load('server.api_key_file = "own"').server.secret("api_key") == "run/own"


def test_a_secret_that_only_root_may_read_fails_only_when_it_is_needed(load, monkeypatch):
    def denied(*_, **__):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(Path, "read_text", denied)
    config = load('server.api_key_file = "/root/key"')
    with pytest.raises(UsageError, match="api_key_file: cannot read /root/key: Permission denied"):
        login_headers(config.server, "https://host")


def test_the_example_changes_nothing_and_shows_every_setting(load):
    assert load(example_config()).read_from(None) == Config()
    everything = tomllib.loads(re.sub(r"(?m)^#(?=\S| {4})", "", example_config()))
    shown = {(name, *inner) for name, value in everything.items() for inner in _inner_keys(value)}
    assert shown == set(setting_keys())


def _inner_keys(value):
    return [(name,) for name in value] if isinstance(value, dict) else [()]


def test_the_defaults_that_the_example_shows_are_the_real_ones(load):
    without_examples = re.sub(r"example:\n#.*", "", example_config())
    config = load(re.sub(r"(?m)^#(?=\S| {4})", "", without_examples))
    assert {"interval", "url"} <= config.model_fields_set
    assert config.model_dump() == Config().model_dump()


@pytest.mark.parametrize("kind", [kind for kind in KINDS if KINDS[kind].index_span])
def test_every_kind_of_dated_index_has_its_own_retention_key(load, kind):
    assert load(f'[retention]\n{kind} = "2d"').retention.of(kind) == 2 * 86400


def test_the_url_flag_overrides_a_cloud_id(load):
    text = '[server]\ncloud_id = "x:aG9zdCRlcyRrYg=="'  # host$es$kb
    assert [load(text).node_urls, load(text, url=["http://a"]).node_urls] == [["https://es.host:443"], ["http://a"]]


@pytest.mark.parametrize("form", ["{}", "SHA256:{}", "sha256 Fingerprint={}\\n"])
def test_a_fingerprint_is_taken_as_tools_print_it(load, form):
    typed = form.format(":".join(["AB"] * 32))
    assert load(f'[kibana]\nca_fingerprint = "{typed}"').kibana.ca_fingerprint == "ab" * 32


def test_by_default_history_is_kept_for_ever_and_snapshots_for_30_days(load):
    kept = {kind: load("").retention.of(kind) / 86400 for kind in KINDS}
    assert kept == {kind: 0 if kind in (*HISTORY_KINDS, "trends", "usage", "unfinished") else 30 for kind in KINDS}
    assert load("").retention.of("snapshots") == 30 * 86400
