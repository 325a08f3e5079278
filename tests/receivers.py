"""A mail server and a webhook on loopback, which keep what they are sent."""

import json
import threading
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller

from archiver.demo.server import free_port


class Mailbox:
    def __init__(self):
        self.port, self.refused = free_port(), set()
        self.deliveries, self.hangs_up_on = [], None
        self._server = Controller(self, hostname="127.0.0.1", port=self.port)

    @property
    def messages(self):
        """The messages, each once for each of its recipients."""
        return [message for _, message in self.deliveries]

    def take(self):
        """Return the messages since the last call, by address."""
        deliveries, self.deliveries = self.deliveries, []
        assert len(dict(deliveries)) == len(deliveries)
        return dict(deliveries)

    @property
    def texts(self):
        return [message.get_body(("plain", "html")).get_content() for message in self.messages]

    async def handle_RCPT(self, _server, _session, envelope, address, _options):  # noqa: N802
        if address in self.refused:
            return "550 no such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, _session, envelope):  # noqa: N802
        message = message_from_bytes(envelope.content, policy=policy.default)
        self.deliveries += [(address, message) for address in envelope.rcpt_tos]
        if self.hangs_up_on in envelope.rcpt_tos:
            server.transport.abort()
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
