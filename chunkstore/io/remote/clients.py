"""obstore's clients. Each has a pool of connections, so stores share them, and all pools share one limit."""

import json
import threading
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from chunkstore.io import system
from chunkstore.io.cache import Quota
from chunkstore.io.remote.settings import Settings, cloud_variables

MAX_REQUESTS = 128  # At once. Each takes a thread and a connection.
STALL_SECONDS = 30  # A slow link may take any time over a response, as long as bytes keep coming.
# Fractions of the limit on open files, for connections in use and for idle ones in pools.
BUSY_SHARE, IDLE_SHARE = 1 / 6, 1 / 4


@dataclass(eq=False)
class Client:
    store: Any
    options: Mapping[str, Any]  # Kept alive because the cache key uses the `id` of some options.


_clients = weakref.WeakValueDictionary[str, Client]()
_idle_connections = Quota()
_building = threading.Lock()


def request_limit() -> int:
    return max(1, min(MAX_REQUESTS, int(system.open_file_limit() * BUSY_SHARE)))


def get_client(settings: Settings, retry_config: Mapping[str, Any]) -> Client:
    import obstore.store

    described = [settings.url, settings.is_plain_http, settings.options, repr(retry_config), cloud_variables()]
    key = json.dumps(described, default=id)
    with _building:
        if (client := _clients.get(key)) is None:
            # The first client gets a large pool. Later ones get less, since each signed URL needs a client.
            limit = int(system.open_file_limit() * IDLE_SHARE)
            left = max(0, limit - _idle_connections.used)
            idle = min(request_limit(), -(-left // 16) if _clients else left)
            usual = {"timeout": "1d", "read_timeout": f"{STALL_SECONDS}s", "pool_max_idle_per_host": str(idle)}
            options = {**settings.options, "retry_config": retry_config}
            options["client_options"] = usual | settings.client_variables | (options.get("client_options") or {})
            build: Any = obstore.store.HTTPStore.from_url if settings.is_plain_http else obstore.store.from_url
            client = _clients[key] = Client(build(settings.url, **options), settings.options)
            _idle_connections.take(client, idle, limit)
        return client
