"""An address on a network with its credentials, which only this program's own processes may learn."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import ForkingPickler
from typing import Any, Self

from chunkstore.io.remote.connection import PICKLE_ADVICE, Contact, FetchError
from chunkstore.io.remote.settings import may_choose_data, may_sign, public_address, public_options, shown_address


@dataclass(frozen=True, repr=False, slots=True)
class Access:
    """A URL and its options. `__reduce__` leaves out credentials, which covers pickle, YAML and the like."""

    url: str
    options: Mapping[str, Any]
    pickles_credentials: bool = False
    lacks_query: bool = False  # Pickling dropped a query that may have selected the data.
    contact: Contact = field(default_factory=Contact, compare=False)

    def check_usable(self) -> None:
        needs_keys = self.contact.lacks_credentials and not self.url.startswith("http")
        if self.lacks_query or (needs_keys and not may_sign(self.options)):
            raise FetchError(f"{shown_address(self.url)} cannot be read: {PICKLE_ADVICE}")

    def __reduce__(self) -> tuple[Any, ...]:
        url, options = public_address(self.url), public_options(self.options)
        is_public = (url, options) == (self.url, self.options)
        # What is pickled while a process is being spawned goes to that process, whichever pickler is used.
        if is_public or self.pickles_credentials or get_spawning_popen() is not None:
            return _reduce_whole(self)
        lacks_query = self.lacks_query or may_choose_data(self.url)
        return Access, (url, options, False, lacks_query, replace(self.contact, lacks_credentials=True))

    def __deepcopy__(self, memo: object) -> Self:
        return self


def _reduce_whole(access: Access) -> tuple[Any, ...]:
    return Access, (access.url, access.options, access.pickles_credentials, access.lacks_query, access.contact)


ForkingPickler.register(Access, _reduce_whole)  # For the queues of multiprocessing's pools.
