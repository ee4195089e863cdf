"""A loopback HTTP server that records the alerts posted to it."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl

TEXT_FIELDS = ("title", "message", "content", "text")  # of Apprise's JSON, Pushover, Discord and Telegram


class WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        fields = json.loads(body) if "json" in self.headers["Content-Type"] else dict(parse_qsl(body))
        message = "\n".join(fields[name] for name in TEXT_FIELDS if name in fields)
        body_length = len(fields.get("message", message))  # Pushover has a separate limit for the title
        is_accepted = body_length <= self.server.max_length and len(self.server.messages) < self.server.max_count
        if is_accepted:
            self.server.messages.append(message)
        self.send_response(200 if is_accepted else 400)
        self.end_headers()
        self.wfile.write(b"{}")

    def log_message(self, *_):
        pass


@contextmanager
def serve_webhook():
    """Yield a server that rejects a message longer than its `max_length`, and any after its `max_count`."""
    with HTTPServer(("127.0.0.1", 0), WebhookHandler) as server:
        server.messages = []
        server.max_length = server.max_count = float("inf")
        server.url = f"json://me:hunter2@127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
