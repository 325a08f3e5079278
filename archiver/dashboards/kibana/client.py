"""A client that tells Kibana from OpenSearch Dashboards, and imports saved objects into either."""

import re
from collections.abc import Iterator
from enum import StrEnum
from typing import Any
from urllib.parse import quote

import orjson
import urllib3

from archiver.config import Config
from archiver.core.errors import StoreError, UsageError
from archiver.core.text import first_few, without_login
from archiver.store.access import HttpPool, login_headers, short_cause

MIN_KIBANA_VERSION = (8, 9)
_CHECK_URL = "Give --kibana-url as a browser reaches it, with any base path but without /app/..., /s/... or /w/..."
_REMEDIES = {
    401: "Check the login: kibana.username and password, api_key or bearer_token; without them, the search server's.",
    403: "Use a login that may manage saved objects in that space, tenant or workspace.",
    413: "Raise the size limit of any proxy in between, and savedObjects.maxImportPayloadBytes.",
}
_FAILURES_SHOWN, _WORKSPACES_SHOWN = 3, 20
_PART_BYTES = 512 * 1024  # half of what nginx lets through by default


class Product(StrEnum):
    KIBANA = "Kibana"
    OPENSEARCH = "OpenSearch Dashboards"


class Kibana:
    """The configured space, tenant or workspace. The constructor raises if the dashboards could not be sent there.

    In its `config`, `kibana.workspace` is the id of the workspace that was found, if workspaces are on.
    """

    def __init__(self, config: Config) -> None:
        if config.kibana_url is None:
            raise UsageError("no Kibana is named", "Give --kibana-url, or set kibana_url.")
        url = config.kibana_url.get_secret_value()
        self.url = without_login(url)
        kibana_login = login_headers(config.kibana, url)
        self.login = kibana_login or login_headers(config.server, config.url[0].get_secret_value())
        self._pool = HttpPool(config.kibana, self.url)
        self.product, self._name = self._identify()
        self.path, self.headers, scope = self._space_or_tenant(config)
        self.description = self._name + scope
        self.config, self._import_query = config, "overwrite=true"
        if workspace := self._workspace(config.kibana.workspace):
            workspace_id, name = workspace
            settings = config.kibana.model_copy(update={"workspace": workspace_id})
            self.config = config.model_copy(update={"kibana": settings})
            self.description += f", workspace {name}"
            self.path = f"/w/{quote(workspace_id)}"
            self._import_query += f"&workspaces={quote(workspace_id)}"  # an import does not take it from the path

    def request(self, method: str, path: str, headers: dict[str, str] | None = None, body: bytes | None = None) -> Any:
        headers = self.login | (headers or {})
        try:
            return self._pool.urlopen(method, path, headers=headers, body=body)
        except urllib3.exceptions.HTTPError as error:
            is_tls = isinstance(error, urllib3.exceptions.SSLError)
            raise StoreError(
                f"cannot reach Kibana at {self.url}: {short_cause(error)}",
                "Check the URL's scheme, and that kibana.ca_file or ca_fingerprint gives its CA certificate."
                if is_tls
                else "Check that it is running, and the host, port and scheme in --kibana-url.",
            ) from None

    def _body_of(self, response: Any, doing: str) -> dict[str, Any]:
        """Return the JSON of a successful answer, or raise an error that explains the failure."""
        try:
            body = orjson.loads(response.data)
        except orjson.JSONDecodeError:
            body = None
        if response.status == 200 and isinstance(body, dict):
            return body
        if target := response.get_redirect_location():
            cause = f"a redirect to {target.partition('?')[0][:200]}"
        else:
            cause = str(body.get("message", body))[:300] if isinstance(body, dict) else "the answer is not JSON"
        is_kibanas_fault = response.status >= 500 or response.status in (400, 422, 429)
        remedy = "See its log, and run this again once it is ready." if is_kibanas_fault else _CHECK_URL
        raise StoreError(
            f"{self.url} answered {response.status} when asked {doing}: {cause}", _REMEDIES.get(response.status, remedy)
        )

    def _identify(self) -> tuple[Product, str]:
        """Return the product, and its name with the version if this login may see that."""
        response = self.request("GET", "/api/status")
        body = self._body_of(response, "for its status")
        version, overall = str(_member(body, "version", "number") or ""), _member(body, "status", "overall")
        numbers = tuple(map(int, re.findall(r"\d{1,6}", version)[:2]))
        if not isinstance(overall, dict):
            raise StoreError(f"{self.url} is neither Kibana nor OpenSearch Dashboards", _CHECK_URL)
        # A proxy may drop the header. Kibana has said `level` since 8.0, and said `state` at versions 5 to 7.
        is_opensearch = "osd-name" in response.headers or ("state" in overall and numbers < (5,))
        if not is_opensearch and numbers and numbers < MIN_KIBANA_VERSION:
            raise StoreError(
                f"{self.url} is Kibana {version}, and the dashboards need 8.9 or later",
                "Upgrade it, or use `condor-archiver report --html FILE`.",
            )
        product = Product.OPENSEARCH if is_opensearch else Product.KIBANA
        return product, f"{product} {version}".strip()

    def _space_or_tenant(self, config: Config) -> tuple[str, dict[str, str], str]:
        """Return the path and headers that lead to the configured space or tenant, and its name."""
        product, space, tenant = self.product, config.kibana.space, config.kibana.tenant
        if product is Product.OPENSEARCH:
            if space:
                raise UsageError(f"{product} has no spaces", "Set kibana.tenant in place of kibana.space.")
            # Without the header, the objects would go to the user's private tenant.
            header = (tenant or "global").encode().decode("latin-1")
            return "", {"osd-xsrf": "true", "securitytenant": header}, f", tenant {tenant}" if tenant else ""
        if tenant:
            raise UsageError(f"{product} has no tenants", "Set kibana.space in place of kibana.tenant.")
        if not space or space == "default":
            return "", {"kbn-xsrf": "true"}, ""
        if self.request("GET", f"/api/spaces/space/{space}").status == 404:
            raise UsageError(f"{self.url} has no space {space!r}", "Create it in Kibana, or correct kibana.space.")
        return f"/s/{space}", {"kbn-xsrf": "true"}, f", space {space}"

    def _workspaces(self) -> dict[str, str] | None:
        """Return the name of each workspace that this login sees, by id, or None if workspaces are off."""
        headers = self.headers | {"content-type": "application/json"}
        response = self.request("POST", "/api/workspaces/_list", headers, orjson.dumps({"perPage": 9999}))
        if response.status == 404:
            return None
        answer = self._body_of(response, "for its workspaces")
        workspaces = _member(answer, "result", "workspaces")
        if not isinstance(workspaces, list):
            raise StoreError(
                f"{self._name} did not list its workspaces: {str(answer.get('error', 'it gave no reason'))[:300]}",
                "Check that the login may read saved objects, see its log, and run this again.",
            )
        return {str(_member(workspace, "id")): str(_member(workspace, "name")) for workspace in workspaces}

    def _workspace(self, wanted: str | None) -> tuple[str, str] | None:
        """Return the id and name of the wanted workspace, or of the only one. Return None if workspaces are off."""
        if self.product is Product.KIBANA:
            if wanted:
                raise UsageError(f"{self.product} has no workspaces", "Set kibana.space in place of kibana.workspace.")
            return None
        names = self._workspaces()
        if names is None:
            if wanted:
                remedy = "Remove kibana.workspace, or set workspace.enabled in opensearch_dashboards.yml."
                raise UsageError(f"workspaces are off at {self.url}", remedy)
            return None
        if not names:
            raise UsageError(
                f"{self.url} shows dashboards only inside a workspace, and this login sees none",
                "Create a workspace there, or give the login write access to one.",
            )
        if wanted in names:
            return wanted, names[wanted]
        matches = [(workspace_id, name) for workspace_id, name in names.items() if not wanted or name == wanted]
        if len(matches) == 1:
            return matches[0]
        choices = sorted(f"{name!r} (id {workspace_id})" for workspace_id, name in matches or names.items())
        raise UsageError(
            f"{self.url} has {len(matches) or 'no'} workspaces{f' named {wanted!r}' if wanted else ''}",
            f"Set kibana.workspace to the name or id of one of these: {first_few(choices, _WORKSPACES_SHOWN)}.",
        )

    def import_objects(self, ndjson: bytes) -> int:
        """Send the saved objects in parts, replacing any with the same ids, and return their number.

        A data view or search must come before the objects that refer to it. References to other types are not checked.
        """
        lines, imported = ndjson.splitlines(keepends=True), 0
        for part in _parts(lines):
            try:
                self._import_part(part)
            except StoreError as error:
                if not imported:
                    raise
                raise StoreError(
                    f"the import stopped after {imported} of {len(lines)} saved objects: {error.problem}",
                    f"{error.remedy} Some dashboards are missing or out of date until setup has run to its end.",
                ) from None
            imported += len(part)
        return imported

    def _import_part(self, lines: list[bytes]) -> None:
        file = "condor-archiver.ndjson", b"".join(lines), "application/ndjson"
        upload, content_type = urllib3.encode_multipart_formdata({"file": file})
        headers = self.headers | {"content-type": content_type}
        response = self.request("POST", f"{self.path}/api/saved_objects/_import?{self._import_query}", headers, upload)
        answer = self._body_of(response, "to import the dashboards")
        if answer.get("success") is not True or answer.get("successCount") != len(lines):
            errors = answer.get("errors") or []
            causes = "; ".join(_failure(error) for error in errors[:_FAILURES_SHOWN]) or "it gave no reason"
            more = f"; and {len(errors) - _FAILURES_SHOWN} more" if len(errors) > _FAILURES_SHOWN else ""
            count = f"{answer.get('successCount', 0)} of the {len(lines)}"
            raise StoreError(
                f"{self._name} imported {count} saved objects in one request: {causes}{more}",
                "Check that the login may write dashboards and data views there, see its log, and run setup again.",
            )
        # The menu, the printed link and the later parts all go by the ids that were sent.
        results = answer.get("successResults") or []
        if renamed := [str(_member(result, "id")) for result in results if _member(result, "destinationId")]:
            raise StoreError(
                f"{self._name} gave new ids to {first_few(renamed, _FAILURES_SHOWN)}, so links to them would fail",
                "Another space or workspace has objects with those ids, as after an import by hand. "
                "Delete them there and their copies here, and run setup again.",
            )


def probe(config: Config) -> str:
    """Return the product, its version and the place for the dashboards. Raise if they could not be sent there."""
    return Kibana(config).description


def _parts(lines: list[bytes]) -> Iterator[list[bytes]]:
    """Split the lines, in their order, into parts of at most `_PART_BYTES`. A longer line is a part by itself."""
    part: list[bytes] = []
    size = 0
    for line in lines:
        if part and size + len(line) > _PART_BYTES:
            yield part
            part, size = [], 0
        part.append(line)
        size += len(line)
    yield part


def _member(body: Any, *keys: str) -> Any:
    for key in keys:
        body = body.get(key) if isinstance(body, dict) else None
    return body


def _failure(error: Any) -> str:
    cause = _member(error, "error", "message") or _member(error, "error", "type")
    return f"{_member(error, 'type')} {_member(error, 'id')}: {str(cause)[:200]}"
