"""Imports the dashboards into Kibana or OpenSearch Dashboards."""

from archiver.config import Config
from archiver.dashboards.catalogue import DASHBOARDS
from archiver.dashboards.kibana.client import Kibana
from archiver.dashboards.kibana.saved_objects import first_dashboard_id, ndjson


def install_dashboards(config: Config) -> str:
    """Import the dashboards in place of any earlier import. Return a line that says what went where."""
    kibana = Kibana(config)
    objects = kibana.import_objects(ndjson(kibana.product, kibana.config))
    link = f"{kibana.url}{kibana.path}/app/dashboards#/view/{first_dashboard_id(kibana.config)}"
    return f"imported {len(DASHBOARDS)} dashboards ({objects} saved objects) into {kibana.description}: {link}"
