"""`setup`: install the templates and the dashboards."""

from archiver.cli.options import SERVER_FLAGS, JsonFlag, with_config
from archiver.cli.output import print_json, print_line, print_table
from archiver.config import Config
from archiver.dashboards.kibana.saved_objects import install_dashboards
from archiver.store.archive import Archive
from archiver.store.client import Client
from archiver.store.latest_pass import create_empty_indices
from archiver.store.templates import install_templates


@with_config(*SERVER_FLAGS, "kibana_url")
def setup(config: Config, as_json: JsonFlag = False) -> None:
    """Install the index templates, and with --kibana-url the dashboards."""

    client = Client(config)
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
