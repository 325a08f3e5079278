"""Putting the dashboards into Kibana or OpenSearch Dashboards."""

from archiver.config import Config
from archiver.dashboards.catalogue import DASHBOARDS
from archiver.dashboards.saved_objects import first_dashboard_id, ndjson
from archiver.store.kibana import import_dashboards


def install_dashboards(config: Config) -> str:
    """Says in one line what was imported, and where. Objects of an earlier run are replaced."""
    imported = import_dashboards(config, lambda product: ndjson(product, config))
    link = f"{imported.url}/app/dashboards#/view/{first_dashboard_id(config)}"
    return f"imported {len(DASHBOARDS)} dashboards ({imported.objects} saved objects) into {imported.where}: {link}"
