"""A mail server and a webhook on loopback, which keep what they are sent."""

import json
import threading
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller

from archiver.demo.server import free_port


class Mailbox:
    def __init__(self):
        self.port, self.messages, self.refused = free_port(), [], set()
        self._server = Controller(self, hostname="127.0.0.1", port=self.port)

    @property
    def texts(self):
        return [message.get_content() for message in self.messages]

    async def handle_RCPT(self, _server, _session, envelope, address, _options):  # noqa: N802
        if address in self.refused:
            return "550 no such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, _server, _session, envelope):  # noqa: N802
        self.messages.append(message_from_bytes(envelope.content, policy=policy.default))
        return "250 OK"

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop()


class Webhook:
    """It answers with `status`, and not at all while `is_open` is cleared."""

    PATH = "/hooks/s3cret?channel=pool"

    def __init__(self):
        self.texts, self.status, self.is_open, self.requests = [], 200, threading.Event(), 0
        self.is_open.set()
        webhook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["content-length"])))
                webhook.requests += 1
                webhook.is_open.wait()
                is_ours = (self.path, self.headers["content-type"]) == (webhook.PATH, "application/json")
                if (status := webhook.status if is_ours else 404) == 200:
                    webhook.texts.append(body["text"])
                self.send_response(status)
                self.send_header("content-length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}{self.PATH}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.is_open.set()
        self._server.shutdown()
        self._server.server_close()
