"""`setup`: install the templates and the dashboards."""

import contextlib

from archiver.cli.options import SERVER_FLAGS, JsonFlag, with_config
from archiver.cli.output import print_json, print_line, print_table
from archiver.config import Config
from archiver.core.errors import UsageError
from archiver.dashboards.kibana.install import install_dashboards
from archiver.records.document import UNDATED
from archiver.store.archive import Archive
from archiver.store.client import Client
from archiver.store.indices import create_empty_indices, open_indices
from archiver.store.shared_documents import UnreadableSettingsError, read_recorded
from archiver.store.templates import install_templates
from archiver.upkeep.site_settings import note_settings


@with_config(*SERVER_FLAGS, "kibana_url")
def setup(config: Config, as_json: JsonFlag = False) -> None:
    """Install the index templates, and with --kibana-url the dashboards."""

    client = Client(config)
    # An archive from an older release has no recorded settings until its daemon is restarted.
    if any(not index.endswith(UNDATED) for index in open_indices(client, "jobs")):
        with contextlib.suppress(UnreadableSettingsError, UsageError):  # the latter if this user may not read the key
            note_settings(client, config, read_recorded(client), derives=False)
    config = Archive.open(config, client).config  # or a forgotten file would take promoted fields out of the templates
    outcomes = install_templates(client, config, replace=True)
    templates = {f"{config.index_prefix}-{kind}": outcome for kind, outcome in outcomes.items()}
    if not as_json:
        print_table(["Template", "State"], templates.items())
    dashboards = None
    if config.kibana_url:
        create_empty_indices(client)
        dashboards = install_dashboards(config)
    if as_json:
        print_json({"templates": templates, "dashboards": dashboards})
    elif dashboards:
        print_line(dashboards)
