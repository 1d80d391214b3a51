"""Single requests through obstore, with retries and readable errors."""

import functools
import os
import random
import re
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

from chunkstore.core import ChunkstoreError, StoreError, UsageError
from chunkstore.io import system
from chunkstore.io.remote import web
from chunkstore.io.remote.clients import Client, get_client
from chunkstore.io.remote.settings import PROFILE_ADVICE, Settings, secrets_of
from chunkstore.io.waiting import pause

T = TypeVar("T")
Meta = Mapping[str, Any]

RETRY_SECONDS = 60.0
FIRST_CONTACT_SECONDS = 3.0  # An address that has never answered is more likely wrong than down.
FIRST_PAUSE_SECONDS = 0.1
LONGEST_PAUSE_SECONDS = 5.0
LONGEST_DEMANDED_SECONDS = 900  # A server that limits its rate is waited for this long, for one request.
OBSTORE_RETRIES = 1000  # For when obstore does the retrying: so many that its time limit ends them first.

PICKLE_ADVICE = (
    "this dataset comes from a pickle, which left out its credentials or its address's query; give credentials in the "
    "environment, open the store again, or pickle a dataset from open(..., pickle_credentials=True)"
)

_STATUS = re.compile(r"(?:status code:?|with status) (\d{3})")
_TRANSIENT_STATUSES = {408, 429, *range(500, 600)} - {501, 505}
_THROTTLING_STATUSES = {429, 503}
_HEAD_REFUSALS = {400, 401, 403, 405, 501}
_PERMANENT = re.compile(
    "content-length header|range request|non-partial|content-range|redirect|certificate|builder error", re.I
)
# Where obstore asks for the machine's own credentials, once it has found no others.
_METADATA_SERVICE = re.compile(r"169\.254\.169\.254|metadata\.google\.internal")


class FetchError(StoreError):
    """A request failed. This does not mean that the store is damaged."""

    status: int | None = None


@dataclass
class Contact:
    """What is known about a server so far. It is pickled with the address, for other processes."""

    has_answered: bool = False
    allows_head: bool | None = None
    is_unsigned: bool = False  # No credentials were found, so the bucket is tried as a public one.
    lacks_credentials: bool = False  # Pickling dropped the credentials.


@functools.cache
def _first_process() -> int:
    """The process that first used obstore, whose threads do not survive a fork and are never restarted."""
    return os.getpid()


def check_not_forked() -> None:
    if _first_process() != os.getpid():
        raise FetchError(
            "obstore hangs in a process that was forked after it was used; give torch's DataLoader "
            'multiprocessing_context="spawn", or use chunkstore.Loader, whose workers are threads'
        )


def _summary(error: Exception) -> str:
    return " ".join(str(error).split("\n\nDebug source")[0].split())  # What follows is obstore's debugging dump.


def _status(error: Exception) -> int | None:
    found = _STATUS.search(_summary(error))
    return int(found[1]) if found else None


def _is_transient(error: Exception) -> bool:
    if type(error).__name__ != "GenericError" or system.explain_shortage(error):
        return False
    status = _status(error)
    return status in _TRANSIENT_STATUSES if status else not _PERMANENT.search(re.sub(r"\S*://\S+", "", _summary(error)))


def _retry_config(retries: int) -> dict[str, Any]:
    pauses = {"init_backoff": FIRST_PAUSE_SECONDS, "max_backoff": LONGEST_PAUSE_SECONDS}
    backoff = {name: timedelta(seconds=seconds) for name, seconds in pauses.items()}
    # Each pause is drawn from below the last one times the base, so with a base of 2 they hardly grow.
    return {"max_retries": retries, "backoff": backoff | {"base": 4}, "retry_timeout": timedelta(seconds=RETRY_SECONDS)}


class Connection:
    """Makes requests with its own retries, since obstore's cannot be cancelled and take a wrong URL for an outage.

    Its calls block, and raise `FileNotFoundError` or a `ChunkstoreError`.
    """

    def __init__(self, name: str, url: str, options: Mapping[str, Any], contact: Contact) -> None:
        self._name, self._contact = name, contact
        self._settings, self._secrets = Settings.of(url, options), secrets_of(url, options)
        self._clients: dict[tuple[int, bool], Client] = {}
        self._asking, self._quiet_until = threading.Lock(), -1.0

    def client(self, retries_itself: bool = False) -> Any:
        retries = OBSTORE_RETRIES if retries_itself or self._settings.options.get("retry_config") else 0
        key = (retries, self._contact.is_unsigned)
        if key not in self._clients:
            options = {**self._settings.options, **({"skip_signature": True} if self._contact.is_unsigned else {})}
            retry_config = _retry_config(retries) | (options.pop("retry_config", None) or {})
            try:
                self._clients[key] = get_client(replace(self._settings, options=options), retry_config)
            except ImportError:
                raise UsageError(
                    f"{self._name} needs obstore; install chunkstore-loader with its remote extra"
                ) from None
            except Exception as error:
                raise self.explain(error) from None
        return self._clients[key].store

    def ask(self, path: str, most_bytes: int = 0) -> web.Answer | None:
        """Make a plain HTTP request without obstore. None for a bucket, or if it would bypass the user's proxy."""
        options, parts = self._settings.options.get("client_options") or {}, urlsplit(self._settings.url)
        if type(self.client()).__name__ != "HTTPStore" or "proxy_url" in options:
            return None
        url = parts._replace(path=f"{parts.path}/{quote(path)}" if path else parts.path).geturl()
        return web.ask(url, options.get("default_headers") or {}, most_bytes)

    def follow_redirects(self, path: str) -> "Connection | None":
        """If the server redirects `path`, a connection to the target, on which the file has the path ""."""
        if (answer := self.ask(path)) and answer.status in _THROTTLING_STATUSES:
            self.head(path)  # Waits until the server answers again.
            answer = self.ask(path)
        if answer is None or answer.status != 206 or not answer.redirects:
            return None
        own = {**(self._settings.options.get("client_options") or {}), "default_headers": dict(answer.headers)}
        options = {**self._settings.options, "client_options": own}
        connection = Connection(self._name, answer.url, options, Contact(has_answered=True))
        connection._settings = Settings(answer.url, options, is_plain_http=True)
        return connection

    def get(self, path: str, options: Mapping[str, Any]) -> tuple[memoryview, Meta]:
        """Some bytes, and the metadata of the object that they came from."""

        def request(client: Any) -> tuple[memoryview, Meta]:
            result = client.get(path, options=options)
            meta = result.meta
            return memoryview(result.bytes()), meta

        return self._request(path, request)

    def head(self, path: str) -> Meta:
        contact = self._contact
        if contact.allows_head is not False:
            try:
                meta: Meta = self._request(path, lambda client: client.head(path))
                contact.allows_head = True
                return meta
            except (FetchError, FileNotFoundError) as error:  # obstore takes 405 to mean a folder.
                status = error.status if isinstance(error, FetchError) else _status(error)
                if contact.allows_head or status not in _HEAD_REFUSALS:
                    raise
        meta = self.get(path, {"range": (0, 1)})[1]  # A signed URL may allow GET but not HEAD.
        contact.allows_head = False
        return meta

    def listing(self, path: str) -> Any:
        return self._request(path, lambda client: client.list_with_delimiter(path or None))

    def _request(self, path: str, request: Callable[[Any], T]) -> T:
        contact, longest, demanded = self._contact, FIRST_PAUSE_SECONDS, 0.0
        began, is_first = time.monotonic(), True
        while True:
            if (quiet := self._quiet_until - time.monotonic()) > 0:
                if (demanded := demanded + quiet) > LONGEST_DEMANDED_SECONDS:
                    raise FetchError(f"{self._name} limits its rate, and asks to be left alone for {quiet:,.0f} s more")
                pause(quiet)
                began += quiet
            try:
                result = request(self.client())
                contact.has_answered = True
                return result
            except FileNotFoundError:
                contact.has_answered = True
                raise
            except (ChunkstoreError, CancelledError):
                raise
            except Exception as error:
                failure, is_transient = self.explain(error), _is_transient(error)
                found_no_keys = bool(_METADATA_SERVICE.search(_summary(error)))
            is_known = contact.has_answered or (failure.status is not None and not found_no_keys)
            if is_first and is_known:  # A long download that breaks off has not used up its retries.
                began, is_first = time.monotonic(), False
            limit = RETRY_SECONDS if is_known else FIRST_CONTACT_SECONDS
            if is_transient and not self._settings.options.get("retry_config") and time.monotonic() - began < limit:
                if failure.status in _THROTTLING_STATUSES:
                    self._learn_wait(path)
                pause(longest * random.SystemRandom().uniform(0.5, 1))  # Jitter keeps ranks from retrying together.
                longest = min(2 * longest, LONGEST_PAUSE_SECONDS)
            elif found_no_keys and not contact.has_answered and not contact.is_unsigned:
                contact.is_unsigned, began = True, time.monotonic()
            else:
                raise failure

    def _learn_wait(self, path: str) -> None:
        """Ask a throttling server how long to wait. One thread asks, and all threads wait."""
        if self._quiet_until <= time.monotonic() and self._asking.acquire(blocking=False):
            try:
                if (answer := self.ask(path)) and answer.status in _THROTTLING_STATUSES:
                    self._quiet_until = time.monotonic() + answer.wait
            finally:
                self._asking.release()

    def changed(self) -> FetchError:
        return FetchError(f"{self._name} has changed since it was opened; open it again")

    def explain(self, error: Exception) -> FetchError:
        if type(error).__name__ == "PreconditionError":
            return self.changed()
        text, status = str(system.explain_shortage(error) or _summary(error)), _status(error)
        advice = self._advice(text, status)
        for secret in self._secrets:
            text = text.replace(secret, "***")
        failure = FetchError(f"{self._name} cannot be read: {re.sub(r'[?][^ ]+', '', text)[:600]}{advice}")
        failure.status = status
        return failure

    def _advice(self, text: str, status: int | None) -> str:
        if "redirect without" in text.lower():
            return '; give the bucket\'s region, as storage_options={"region": ...} or AWS_REGION'
        if self._contact.lacks_credentials and status in (400, 401, 403):
            return f"; {PICKLE_ADVICE}"
        advice = ""
        if status == 403:
            advice = (
                "; either permission is lacking or has expired, or the object does not exist, "
                "which S3 also answers with 403 to those who may not list the bucket"
            )
        if self._contact.is_unsigned:
            advice += (
                "; no credentials were found, so it was tried as a public bucket (skip_signature); give them in "
                "storage_options or the environment, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            )
        may_use_profile = self._contact.is_unsigned or (status == 403 and "AWS_PROFILE" in os.environ)
        if may_use_profile and self._settings.url.startswith("s3"):
            advice += f". {PROFILE_ADVICE}"
        elif status == 403 and self._settings.is_plain_http and "?" not in self._settings.url:
            advice += "; to sign requests, give the address as s3://BUCKET/KEY"
        return advice
