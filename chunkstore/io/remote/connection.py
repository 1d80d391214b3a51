"""Single requests through obstore: which are tried again, for how long, and what their failures mean."""

import functools
import os
import random
import re
import time
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from chunkstore.core import ChunkstoreError, StoreError, UsageError
from chunkstore.io.remote.settings import PROFILE_ADVICE, Settings, secrets_of
from chunkstore.io.waiting import pause

T = TypeVar("T")
Meta = Mapping[str, Any]

RETRY_SECONDS = 60.0
FIRST_CONTACT_SECONDS = 3.0  # An address that has never answered is more likely wrong than down.
FIRST_PAUSE_SECONDS = 0.1
LONGEST_PAUSE_SECONDS = 5.0
OBSTORE_RETRIES = 1000  # Where obstore does the retrying: so many that the clock ends them, and not the count.

PICKLE_ADVICE = (
    "this dataset comes from a pickle, which left out its credentials or its address's query; give credentials in the "
    "environment, open the store again, or pickle a dataset from open(..., pickle_credentials=True)"
)

_STATUS = re.compile(r"(?:status code:?|with status) (\d{3})")
_PASSING_STATUSES = {408, 429, *range(500, 600)} - {501, 505}
_HEAD_REFUSALS = {400, 401, 403, 405, 501}
_LASTING = re.compile("range request|non-partial|content-range|redirect|certificate|builder error", re.I)
# Where obstore asks for the machine's own credentials, once it has found no others.
_METADATA_SERVICE = re.compile(r"169\.254\.169\.254|metadata\.google\.internal")


class FetchError(StoreError):
    """A request failed, which says nothing of the store."""

    status: int | None = None


@dataclass
class Contact:
    """What has been learnt of a server. It goes with the address to other processes."""

    has_answered: bool = False
    allows_head: bool | None = None
    is_unsigned: bool = False  # No credentials were found, so the bucket is tried as a public one.
    lacks_credentials: bool = False  # A pickle has left them out.


@functools.cache
def _first_process() -> int:
    """The process in which obstore started its threads. They do not survive a fork, and it never starts others."""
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


def _may_pass(error: Exception) -> bool:
    if type(error).__name__ != "GenericError":
        return False
    status = _status(error)
    return status in _PASSING_STATUSES if status else not _LASTING.search(re.sub(r"\S*://\S+", "", _summary(error)))


def _retry_config(retries: int) -> dict[str, Any]:
    pauses = {"init_backoff": FIRST_PAUSE_SECONDS, "max_backoff": LONGEST_PAUSE_SECONDS}
    backoff = {name: timedelta(seconds=seconds) for name, seconds in pauses.items()}
    # Each pause is drawn from below the last one times the base, so with a base of 2 they hardly grow.
    return {"max_retries": retries, "backoff": backoff | {"base": 4}, "retry_timeout": timedelta(seconds=RETRY_SECONDS)}


class Connection:
    """Retries by itself, since obstore's retries cannot be called off and do not tell a wrong address from an outage.

    Its calls block, and raise `FileNotFoundError` or an error of ours.
    """

    def __init__(self, name: str, url: str, options: Mapping[str, Any], contact: Contact) -> None:
        self._name, self._contact = name, contact
        self._settings, self._secrets = Settings.of(url, options), secrets_of(url, options)
        self._clients: dict[tuple[int, bool], Any] = {}

    def client(self, retries_itself: bool = False) -> Any:
        retries = OBSTORE_RETRIES if retries_itself or self._settings.options.get("retry_config") else 0
        key = (retries, self._contact.is_unsigned)
        if key not in self._clients:
            try:
                import obstore.store
            except ImportError:
                raise UsageError(
                    f"{self._name} needs obstore; install chunkstore-loader with its remote extra"
                ) from None
            settings = self._settings
            options = {**settings.options, **({"skip_signature": True} if self._contact.is_unsigned else {})}
            options["retry_config"] = _retry_config(retries) | (options.get("retry_config") or {})
            build: Any = obstore.store.HTTPStore.from_url if settings.is_plain_http else obstore.store.from_url
            try:
                self._clients[key] = build(settings.url, **options)
            except Exception as error:
                raise self.explain(error) from None
        return self._clients[key]

    def get(self, path: str, options: Mapping[str, Any]) -> tuple[memoryview, Meta]:
        """Some bytes, and the metadata of the object that they came from."""

        def request(client: Any) -> tuple[memoryview, Meta]:
            result = client.get(path, options=options)
            meta = result.meta
            return memoryview(result.bytes()), meta

        return self._tried(request)

    def head(self, path: str) -> Meta:
        contact = self._contact
        if contact.allows_head is not False:
            try:
                meta: Meta = self._tried(lambda client: client.head(path))
                contact.allows_head = True
                return meta
            except (FetchError, FileNotFoundError) as error:  # obstore takes 405 to mean a folder.
                status = error.status if isinstance(error, FetchError) else _status(error)
                if contact.allows_head or status not in _HEAD_REFUSALS:
                    raise
        meta = self.get(path, {"range": (0, 1)})[1]  # An address is signed for one method.
        contact.allows_head = False
        return meta

    def listing(self, path: str) -> Any:
        return self._tried(lambda client: client.list_with_delimiter(path or None))

    def _tried(self, request: Callable[[Any], T]) -> T:
        contact, began, longest = self._contact, time.monotonic(), FIRST_PAUSE_SECONDS
        while True:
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
                failure, may_pass = self.explain(error), _may_pass(error)
                found_no_keys = bool(_METADATA_SERVICE.search(_summary(error)))
            is_known = contact.has_answered or (failure.status is not None and not found_no_keys)
            patience = RETRY_SECONDS if is_known else FIRST_CONTACT_SECONDS
            if may_pass and not self._settings.options.get("retry_config") and time.monotonic() - began < patience:
                pause(longest * random.SystemRandom().uniform(0.5, 1))  # Unevenly, so that ranks do not return as one.
                longest = min(2 * longest, LONGEST_PAUSE_SECONDS)
            elif found_no_keys and not contact.has_answered and not contact.is_unsigned:
                contact.is_unsigned, began = True, time.monotonic()
            else:
                raise failure

    def changed(self) -> FetchError:
        return FetchError(f"{self._name} has changed since it was opened; open it again")

    def explain(self, error: Exception) -> FetchError:
        if type(error).__name__ == "PreconditionError":
            return self.changed()
        text, status = _summary(error), _status(error)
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
