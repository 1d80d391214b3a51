"""A file server on the loopback address that answers ranges, after a delay."""

import contextlib
import os
import re
import threading
import time
from collections.abc import Iterator
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit


class FileServer(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, root: Path, delay: float = 0.0, handler: type["Handler"] | None = None) -> None:
        super().__init__(("127.0.0.1", 0), handler or Handler)
        self.root, self.delay = root, delay
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.sent: list[tuple[str, int]] = []  # The path and size of each body.

    def handle_error(self, request: Any, client_address: Any) -> None:
        pass  # A client may hang up whenever it likes.

    @contextlib.contextmanager
    def running(self) -> Iterator["FileServer"]:
        thread = threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True)
        thread.start()
        try:
            yield self
        finally:
            self.shutdown()
            self.server_close()
            thread.join()


class Handler(BaseHTTPRequestHandler):
    server: FileServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_HEAD(self) -> None:
        self.do_GET()

    def do_GET(self) -> None:
        time.sleep(self.server.delay)
        path = (self.server.root / unquote(urlsplit(self.path).path).lstrip("/")).resolve()
        if not path.is_relative_to(self.server.root.resolve()) or not path.is_file():
            self.answer(404, {}, b"")
            return
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            size, e_tag = status.st_size, f'"{status.st_ino}-{status.st_mtime_ns}"'
            if self.headers.get("If-Match", e_tag) != e_tag:
                self.answer(412, {}, b"")
                return
            headers = {
                "ETag": e_tag,
                "Last-Modified": formatdate(status.st_mtime, usegmt=True),
                "Accept-Ranges": "bytes",
            }
            start, stop = 0, size
            if asked := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", "")):
                start = int(asked[1]) if asked[1] else max(0, size - int(asked[2]))
                stop = min(size, int(asked[2]) + 1) if asked[1] and asked[2] else size
                headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
            file.seek(start)
            body = b"" if self.command == "HEAD" else file.read(stop - start)
        self.answer(206 if asked else 200, headers | {"Content-Length": str(stop - start)}, body)

    def answer(self, status: int, headers: dict[str, str], body: bytes) -> None:
        if body:
            self.server.sent.append((self.path, len(body)))
        self.send_response(status)
        for name, value in ({"Content-Length": "0"} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
