"""Importing the dashboards through a real nginx that has its default limit on a request's size."""

import math
import os
import shutil

import pytest
import urllib3

from archiver.config import Config
from archiver.dashboards.kibana.install import install_dashboards
from archiver.dashboards.kibana.saved_objects import dashboard_files
from archiver.demo.server import free_port
from tests.dashboards.upstream.objects import read
from tests.lab import Background
from tests.lab.kibana import KibanaStandIn
from tests.lab.site import wait_for_port

pytestmark = pytest.mark.skipif(not shutil.which("nginx") and os.environ.get("CI") != "true", reason="needs nginx")


def test_the_parts_pass_where_the_whole_file_is_refused(tmp_path):
    whole, port = dashboard_files()["opensearch-dashboards.ndjson"], free_port()
    url = f"http://127.0.0.1:{port}"
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    scratch = "".join(f"{kind}_temp_path {tmp_path}/{kind};" for kind in kinds)
    with KibanaStandIn("opensearch") as site:
        site.body_limit = math.inf
        # Without a master there are no workers of another account, which could not enter the directory.
        (config := tmp_path / "nginx.conf").write_text(
            f"daemon off; master_process off; pid {tmp_path}/pid; events {{}} http {{ access_log off; {scratch}"
            f"server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass {site.url}; }} }} }}"
        )
        with Background(["nginx", "-e", "stderr", "-c", config]) as nginx:
            wait_for_port(nginx, port)
            assert urllib3.request("POST", f"{url}/api/saved_objects/_import", body=whole).status == 413
            install_dashboards(Config.model_validate({"kibana_url": url}))
    assert site.objects == {"global": read(whole)}
