"""The site's routes, and what every request and response goes through."""

from dataclasses import replace
from http import HTTPStatus
from mimetypes import guess_type

from anyio.to_thread import current_default_thread_limiter
from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from archiver.config import Config
from archiver.config.settings import WebSettings
from archiver.web.access import Doorkeeper
from archiver.web.address import Address
from archiver.web.errors import PageError, busy, to_page_error
from archiver.web.pages import ROUTES, Show
from archiver.web.responses import error_response, page_response
from archiver.web.sections import WebPage
from archiver.web.static_files import static_files
from archiver.web.visit import Questions, Visit, site_zone

MAX_REQUESTS = 200  # under way at once
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "private, no-cache",
}


class _Gate:
    """Lets a request in or refuses it, and gives every response its security headers."""

    def __init__(self, app: ASGIApp, settings: WebSettings) -> None:
        self._app, self._doorkeeper, self._under_way = app, Doorkeeper(settings), 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        request, app = Request(scope), self._app
        try:
            request.state.user = self._doorkeeper.admit(request)
            if self._under_way >= MAX_REQUESTS:
                raise busy()
        except PageError as error:
            app = error_response(error, None)
        # With fewer threads than requests, the requests that wait for a client or a schedd would block the rest.
        current_default_thread_limiter().total_tokens = MAX_REQUESTS
        self._under_way += 1
        try:
            await app(scope, receive, send_with_headers)
        finally:
            self._under_way -= 1


async def _static_file(request: Request) -> Response:
    name = request.path_params["name"]
    if (file := static_files().get(name)) is None:
        raise HTTPException(HTTPStatus.NOT_FOUND)
    headers = {"Cache-Control": "private, max-age=31536000, immutable", "Vary": "Accept-Encoding"}
    if "gzip" in request.headers.get("accept-encoding", ""):
        return Response(file.compressed, 200, headers | {"Content-Encoding": "gzip"}, guess_type(name)[0])
    return Response(file.content, 200, headers, guess_type(name)[0])


async def _refusal(_: Request, error: Exception) -> Response:
    if getattr(error, "status_code", None) == HTTPStatus.METHOD_NOT_ALLOWED:
        return error_response(PageError(HTTPStatus.METHOD_NOT_ALLOWED, "this site is read-only", "Use GET."), None)
    return error_response(PageError(HTTPStatus.NOT_FOUND, "there is no such file", "Reload the page."), None)


def make_routes(config: Config, note: str) -> list[Route]:
    questions, live_questions = Questions(config), Questions(config)

    def route(path: str, show: Show) -> Route:
        def respond(request: Request) -> Response:
            visit = Visit(config, questions, live_questions, Address("/"), request.state.user, questions.now())
            try:
                visit.address = Address.parse(request.scope["path"], request.query_params.multi_items())
                visit.address = replace(visit.address, zone=visit.ask(None, site_zone))  # an error page needs the first
                shown = show(visit, **request.path_params)
                if isinstance(shown, WebPage):
                    return page_response(visit, shown, note)
                return RedirectResponse(shown, HTTPStatus.SEE_OTHER) if isinstance(shown, str) else shown
            except Exception as error:  # noqa: BLE001 - a visitor gets a page, and the log gets the traceback
                return error_response(to_page_error(error, request.scope["path"]), visit)

        return Route(path, respond)

    return [Route("/static/{name}", _static_file), *(route(path, show) for path, show in ROUTES.items())]


def make_app(config: Config, note: str = "") -> ASGIApp:
    """Build the site. `note` is shown on every page."""
    routes, compression = make_routes(config, note), Middleware(GZipMiddleware, compresslevel=3)
    app = Starlette(routes=routes, middleware=[compression], exception_handlers={HTTPException: _refusal})
    return _Gate(app, config.web)
