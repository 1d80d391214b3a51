"""Stores on a network, through obstore."""

from chunkstore.io.remote.connection import Contact, FetchError
from chunkstore.io.remote.place import remote_place
from chunkstore.io.remote.settings import shown_address

__all__ = ["Contact", "FetchError", "remote_place", "shown_address"]
