"""Asking a web server what obstore does not pass on: where it redirects to, and how long it wants us to wait."""

import base64
import contextlib
import email.utils
import functools
import http.client
import re
import time
import urllib.request
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import unquote, urljoin, urlsplit

from chunkstore.io.remote.clients import STALL_SECONDS

MAX_REDIRECTS = 10


class Answer(NamedTuple):
    url: str  # After all redirects.
    headers: Mapping[str, str]  # The request's headers that are safe to send to this URL.
    status: int = 0  # 0 if there was no answer. obstore's own request then finds the cause.
    redirects: int = 0
    wait: float = 0  # In seconds.
    body: bytes = b""


@functools.cache
def _opener() -> urllib.request.OpenerDirector:
    """A urllib opener that neither follows redirects nor raises for an error status."""
    opener = urllib.request.OpenerDirector()
    for handler in (urllib.request.ProxyHandler, urllib.request.HTTPHandler, urllib.request.HTTPSHandler):
        opener.add_handler(handler())
    return opener


def ask(url: str, headers: Mapping[str, str], most_bytes: int = 0) -> Answer:
    """Get the start of a file. The headers may hold credentials, so they go to no other server."""
    with contextlib.suppress(OSError, ValueError, http.client.HTTPException):
        for count in range(MAX_REDIRECTS):
            parts = urlsplit(url)
            login, _, host = parts.netloc.rpartition("@")
            if login:
                headers = {"Authorization": f"Basic {base64.b64encode(unquote(login).encode()).decode()}", **headers}
            url, asked = parts._replace(netloc=host).geturl(), {} if most_bytes else {"Range": "bytes=0-0"}
            with _opener().open(urllib.request.Request(url, None, {**headers, **asked}), None, STALL_SECONDS) as reply:
                if not (300 <= reply.status < 400 and "Location" in reply.headers):
                    return Answer(url, headers, reply.status, count, _wait_of(reply.headers), reply.read(most_bytes))
                url = urljoin(url, reply.headers["Location"])
            if urlsplit(url).scheme not in ("https", parts.scheme):
                break
            headers = headers if urlsplit(url)[:2] == (parts.scheme, host) else {}
    return Answer(url, {})


def _wait_of(headers: http.client.HTTPMessage) -> float:
    """The seconds to wait, from `Retry-After` (seconds or a date) or else from `RateLimit`."""
    text, renewal = headers.get("Retry-After", "").strip(), re.search(r"\bt=(\d+)", headers.get("RateLimit", ""))
    if date := email.utils.parsedate_tz(text):
        return email.utils.mktime_tz(date) - time.time()
    return int(text) if text.isdecimal() else int(renewal[1]) if renewal else 0
