"""A read-only HTTP server for metrics, health and pages."""

import ipaddress
import logging
import re
import socket
import socketserver
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from stream_outliers.errors import UserError
from stream_outliers.web.live import live_page
from stream_outliers.web.metrics import make_registry
from stream_outliers.web.monitor import Monitor

logger = logging.getLogger(__name__)

Response = tuple[int, str, bytes]  # status, content type, body
Page = Callable[[], Response]

_TEXT = "text/plain; charset=utf-8"
_LOCAL_HOST = re.compile(r"(([\w-]+\.)*localhost|[\d.]+|\[[\da-f:.]+\])(:\d+)?", re.IGNORECASE)


@contextmanager
def serve(monitor: Monitor, listen: str) -> Iterator[str]:
    """Serves on HOST:PORT until the block ends, and gives its URL. Port 0 takes any free one."""
    registry = make_registry(monitor)
    routes: dict[str, Page] = {
        "/": lambda: (200, "text/html; charset=utf-8", live_page(monitor).encode()),
        "/metrics": lambda: (200, CONTENT_TYPE_PLAIN_0_0_4, generate_latest(registry)),
        "/healthz": lambda: _verdict(monitor.healthy, f"stuck for {monitor.silence:.0f} s"),
        "/readyz": lambda: _verdict(monitor.ready, "not ready: starting, stopping, or waiting for its input"),
    }
    host, port = _address(listen)
    try:
        server = _Server(host, port, routes)
    except OSError as error:
        raise UserError(f"cannot listen on {listen}: {error.strerror}; choose another address with --listen") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), name="web", daemon=True).start()
        try:
            yield f"http://{f'[{host}]' if ':' in host else host}:{server.server_address[1]}"
        finally:
            server.shutdown()


def _address(listen: str) -> tuple[str, int]:
    host, _, port = listen.rpartition(":")
    if not (port.isascii() and port.isdigit() and int(port) < 65536):
        raise UserError(f"cannot listen on {listen!r}: write HOST:PORT, such as 127.0.0.1:9464")
    return host.strip("[]") or "127.0.0.1", int(port)


def _verdict(good: bool, complaint: str) -> Response:
    return (200, _TEXT, b"ok\n") if good else (503, _TEXT, f"{complaint}\n".encode())


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, host: str, port: int, routes: Mapping[str, Page]) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.routes = routes
        super().__init__((host, port), _Handler)
        self.private = ipaddress.ip_address(str(self.server_address[0])).is_loopback

    def handle_error(self, request: Any, client_address: Any) -> None:
        logger.debug("a request failed", exc_info=True)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def do_GET(self) -> None:
        status, content_type, body = self._answer(self.path.partition("?")[0])
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def _answer(self, path: str) -> Response:
        if path not in self.server.routes:
            return 404, _TEXT, b"not found\n"
        # A web site can point its own name at 127.0.0.1, and so have a visitor's browser read the page for it.
        if path == "/" and self.server.private and not _LOCAL_HOST.fullmatch(self.headers.get("Host", "localhost")):
            return 403, _TEXT, b"on loopback, the page is served only to localhost or an IP address\n"
        try:
            return self.server.routes[path]()
        except Exception:
            logger.exception("%s could not be served", path)
            return 500, _TEXT, b"failed; see the log\n"

    def log_message(self, format: str, *args: Any) -> None:
        """A line for each scrape would drown the log."""
