"""What a cold `cache_dir` costs a full shuffle over HTTP."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import chunkstore
from benchmarks import peers
from benchmarks.data import Data, remove
from benchmarks.measuring import Contender
from benchmarks.rows import BACKENDS, FIELDS, Row


class _FirstEpoch:
    """Each run opens the store, so that one without a cache also starts with nothing in memory."""

    def __init__(self, store: Callable[[], Path], url: str, cache: Path | None) -> None:
        self._address, self._cache = f"{url}/{store().name}", cache

    def set_up(self) -> None:
        if self._cache is not None:
            remove(self._cache)

    def __call__(self) -> int:
        with chunkstore.open(self._address, fields=FIELDS, cache_dir=self._cache) as dataset:
            return peers.counting(chunkstore.Loader(dataset, 64, True, fields=FIELDS, as_tuple=True))()


def rows(source: Path, folder: Path, scale: float, url: str) -> Iterator[Row]:
    data, cold, without = Data(source, folder, "crops", scale * 0.4), [], []
    for name, suffix in BACKENDS.items():
        epoch = partial(_FirstEpoch, partial(data.store, suffix), url)
        cold.append(Contender(name, partial(epoch, folder / f"cache-{suffix[1:]}")))
        without.append(Contender(f"no cache, {name.split()[1]}", partial(epoch, None)))
    yield Row("cache", "128×128×3 over HTTP at 30 ms, full shuffle, cold cache_dir", cold + without, waits=True)
