"""Importing the dashboards, against a stand-in for Kibana and OpenSearch Dashboards."""

import re

import pytest

from archiver.config import Config
from archiver.core.errors import StoreError, UsageError
from archiver.dashboards.catalogue import DASHBOARDS
from archiver.dashboards.kibana.client import Kibana, probe
from archiver.dashboards.kibana.install import install_dashboards
from archiver.dashboards.kibana.saved_objects import dashboard_files
from archiver.doctor.server import check_kibana
from tests.dashboards.upstream import objects as saved
from tests.lab.kibana import NGINX_BODY_LIMIT, KibanaStandIn
from tests.lab.servers import basic_authorization
from tests.lab.support import CHECKOUT

LOGIN = {"username": "ann", "password": "s3cret"}
BASIC = basic_authorization(*LOGIN.values())["Authorization"]


def config(site, **settings):
    return Config.model_validate({"kibana_url": site.url, **settings})


@pytest.mark.parametrize("marked", [True, False])
@pytest.mark.parametrize(
    ("kind", "name", "place", "file"),
    [
        ("kibana", "Kibana 8.9.0", "default", "kibana.ndjson"),
        ("opensearch", "OpenSearch Dashboards 3.5.0", "global", "opensearch-dashboards.ndjson"),
    ],
)
def test_each_product_gets_its_own_objects_and_a_rerun_replaces_them(kind, name, place, file, marked):
    with KibanaStandIn(kind, base_path="/monitor", marked=marked) as site:
        assert probe(config(site)) == name
        line = install_dashboards(config(site))
        assert install_dashboards(config(site)) == line
    wanted = saved.read(dashboard_files()[file])
    assert site.objects == {place: wanted}
    assert max(site.uploads) < 0.6 * NGINX_BODY_LIMIT
    link = f"{site.url}/app/dashboards#/view/condor~overview"
    assert line == f"imported {len(DASHBOARDS)} dashboards ({len(wanted)} saved objects) into {name}: {link}"


def test_spaces_and_prefixes_do_not_disturb_each_other():
    with KibanaStandIn(spaces=["ops"]) as site:
        install_dashboards(config(site))
        install_dashboards(config(site, index_prefix="test"))
        line = install_dashboards(config(site, kibana={"space": "ops"}))
    assert len(site.objects["default"]) == 2 * len(site.objects["ops"])
    assert all(key[1] == item["id"] for key, item in site.objects["ops"].items())
    assert site.objects["default"]["index-pattern", "test~data-jobs"]["attributes"]["title"] == "test-jobs-*"
    assert line.endswith(f"space ops: {site.url}/s/ops/app/dashboards#/view/condor~ops~overview")


@pytest.mark.parametrize(("kind", "file"), [("kibana", "kibana"), ("opensearch", "opensearch-dashboards")])
def test_the_parts_may_be_cut_anywhere(kind, file):
    """Only a drilldown points ahead, and neither product checks a reference to a dashboard."""
    objects, earlier = saved.read((CHECKOUT / f"kibana/{file}.ndjson").read_bytes()), set()
    for key, item in objects.items():
        ahead = {(reference["type"], reference["id"]) for reference in item["references"]} - earlier
        assert all(target in objects and (kind, target[0]) == ("kibana", "dashboard") for target in ahead), key
        earlier.add(key)


def test_a_failure_part_way_says_what_is_left_and_a_rerun_completes_it():
    with KibanaStandIn() as site:
        site.good_uploads = 1
        with pytest.raises(StoreError, match=r"answered 503.*run this again.*missing or out of date") as raised:
            install_dashboards(config(site))
        first, site.good_uploads = len(site.objects["default"]), 100
        install_dashboards(config(site))
    assert f"stopped after {first} of {len(site.objects['default'])} saved objects" in raised.value.problem


def test_ids_that_an_import_by_hand_took_elsewhere_are_no_success():
    with KibanaStandIn(spaces=["ops"]) as site:
        Kibana(config(site, kibana={"space": "ops"})).import_objects((CHECKOUT / "kibana/kibana.ndjson").read_bytes())
        with pytest.raises(StoreError, match=r"gave new ids to condor~data-jobs.*Delete them"):
            install_dashboards(config(site))


def test_each_workspace_gets_its_own_objects_and_a_menu_that_stays_inside_it():
    with KibanaStandIn("opensearch", base_path="/monitor") as site:
        install_dashboards(config(site))  # before workspaces were turned on
        site.workspaces = {"a_B-1c": "Pool ops"}
        line = install_dashboards(config(site))
        site.workspaces["Zz9yX8"] = "Physics"
        install_dashboards(config(site, kibana={"workspace": "Physics"}))
        assert install_dashboards(config(site, kibana={"workspace": "a_B-1c"})) == line
    assert line.endswith(f"workspace Pool ops: {site.url}/w/a_B-1c/app/dashboards#/view/condor~a_B-1c~overview")
    for workspace in site.workspaces:
        objects = site.objects[workspace]
        assert len(objects) == len(site.objects["global"])
        links = set(re.findall(r"\(#/view/(.*?)\)", str(objects)))
        assert links == {name for kind, name in objects if kind == "dashboard"}


@pytest.mark.parametrize(
    ("workspaces", "wanted", "chosen"),
    [
        ({"aaaaaa": "ops"}, None, "ops"),
        ({"aaaaaa": "bbbbbb", "bbbbbb": "ops"}, "bbbbbb", "ops"),
        ({f"id{number}": f"team {number}" for number in range(30)}, "team 29", "team 29"),
    ],
)
def test_doctor_names_the_workspace_that_setup_would_use(workspaces, wanted, chosen):
    with KibanaStandIn("opensearch") as site:
        site.workspaces = workspaces
        [finding] = check_kibana(config(site, kibana={"workspace": wanted}))
    assert (finding.level, finding.message) == ("ok", f"OpenSearch Dashboards 3.5.0, workspace {chosen}")


@pytest.mark.parametrize(
    ("workspaces", "wanted", "words"),
    [
        ({}, None, "this login sees none. Create a workspace"),
        ({"b": "ops", "a": "cms"}, None, r"2 workspaces\. Set kibana.workspace.*'cms' \(id a\), 'ops' \(id b\)"),
        ({"a": "cms"}, "ops", r"no workspaces named 'ops'.*'cms' \(id a\)"),
        ({"a": "ops", "b": "ops", "c": "cms"}, "ops", r"2 workspaces named.*: 'ops' \(id a\), 'ops' \(id b\)\.$"),
    ],
)
def test_setup_and_doctor_refuse_alike_unless_one_workspace_is_meant(workspaces, wanted, words):
    with KibanaStandIn("opensearch") as site:
        site.workspaces, settings = workspaces, config(site, kibana={"workspace": wanted})
        with pytest.raises(UsageError, match=words) as raised:
            install_dashboards(settings)
        [finding] = check_kibana(settings)
    assert (finding.level, finding.message, finding.fix) == ("error", raised.value.problem, raised.value.remedy)
    assert not site.objects


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ((200, {"success": False, "error": "no permissions"}), "did not list its workspaces: no permissions"),
        ((403, {"message": "Forbidden"}), "403 when asked for its workspaces"),
    ],
)
def test_a_refused_list_is_not_taken_for_workspaces_that_are_off(answer, words):
    with KibanaStandIn("opensearch") as site:
        site.canned["POST"] = answer
        with pytest.raises(StoreError, match=words):
            probe(config(site))


def test_tenant():
    with KibanaStandIn("opensearch") as site:
        assert "tenant pool ops" in install_dashboards(config(site, kibana={"tenant": "pool ops"}))
    assert list(site.objects) == ["pool ops"]


@pytest.mark.parametrize(
    ("kind", "setting", "words"),
    [
        ("kibana", {"space": "nowhere"}, "has no space 'nowhere'"),
        ("kibana", {"tenant": "ops"}, "Set kibana.space"),
        ("kibana", {"workspace": "ops"}, "Set kibana.space"),
        ("opensearch", {"space": "ops"}, "Set kibana.tenant"),
        ("opensearch", {"workspace": "ops"}, "workspaces are off.*Remove kibana.workspace"),
    ],
)
def test_a_place_that_is_not_there_is_refused(kind, setting, words):
    with KibanaStandIn(kind) as site, pytest.raises(UsageError, match=words):
        install_dashboards(config(site, kibana=setting))
    assert not site.objects


@pytest.mark.parametrize(
    ("settings", "authorization"),
    [
        ({"kibana": LOGIN, "server": {"api_key": "other"}}, BASIC),
        ({"server": LOGIN}, BASIC),
        ({"url": "http://ann:s3cret@127.0.0.1:9200"}, BASIC),
        ({"kibana": {"api_key": "abc"}, "server": LOGIN}, "ApiKey abc"),
    ],
)
def test_its_own_login_comes_before_the_search_servers(settings, authorization):
    with KibanaStandIn(authorization=authorization) as site:
        install_dashboards(config(site, **settings))
        with pytest.raises(StoreError, match=r"401.*kibana\.username"):
            install_dashboards(config(site))
    assert site.objects["default"]


def test_a_login_in_the_url_is_used_and_not_shown():
    with KibanaStandIn(authorization=BASIC) as site:
        line = install_dashboards(config(site, kibana_url=site.url.replace("//", "//ann:s3cret@")))
    assert site.url in line
    assert "s3cret" not in line


def test_failures_inside_a_200_are_reported():
    with KibanaStandIn() as site:
        site.refused_types = {"dashboard"}
        words = (
            r"imported \d+ of the \d+ saved objects.*: dashboard condor~overview: Unable to bulk_create.*and \d+ more"
        )
        with pytest.raises(StoreError, match=words):
            install_dashboards(config(site))


@pytest.mark.parametrize(
    ("method", "answer", "words"),
    [
        ("POST", (200, {"success": True, "successCount": 3}), "imported 3 of"),
        ("POST", (403, {"message": "Unable to bulk_create"}), "may manage saved objects"),
        ("POST", (413, "<html>too large</html>"), "size limit"),
        ("GET", (503, "Kibana server is not ready yet"), "once it is ready"),
        ("GET", (302, "", {"location": "/login?next=x"}), "a redirect to /login"),
        ("GET", (200, "<html>a portal</html>"), "not JSON"),
        ("GET", (200, {"status": "fine"}), "neither Kibana nor"),
    ],
)
def test_other_answers_name_cause_and_remedy(method, answer, words):
    with KibanaStandIn() as site:
        site.canned[method] = answer
        with pytest.raises(StoreError, match=words):
            install_dashboards(config(site))


def test_kibana_that_is_too_old_or_away():
    with KibanaStandIn(version="7.17.3") as site, pytest.raises(StoreError, match=r"need 8\.9 or later"):
        install_dashboards(config(site))
    with pytest.raises(StoreError, match="cannot reach Kibana"):
        probe(config(site))
