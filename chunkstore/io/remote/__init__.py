"""Stores on a network, through obstore."""

from chunkstore.io.remote.access import Access
from chunkstore.io.remote.connection import FetchError
from chunkstore.io.remote.location import remote_location
from chunkstore.io.remote.settings import identity_of, shown_address

__all__ = ["Access", "FetchError", "identity_of", "remote_location", "shown_address"]
