"""Checking every chunk of a store."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from chunkstore.core import DamageError, is_numeric, is_oversized, piece_regions, run_in_order
from chunkstore.datasets import nodes_of, why_unreadable
from chunkstore.fields import NETWORK_THREADS, open_columns
from chunkstore.io import Address, PathLike, Threads, system
from chunkstore.pixels import assemble
from chunkstore.storage import ChunkReader, open_store, row_pieces

JOB_BYTES = 8 * 1024 * 1024


@dataclass(frozen=True)
class Damage:
    field: str
    samples: range | None  # None if it is unknown which samples are affected.
    reason: str


@dataclass(frozen=True)
class _Target:
    field: str
    reader: ChunkReader
    samples_in: Callable[[range], range] = lambda rows: rows


class Verification:
    def __init__(self, path: PathLike) -> None:
        self._targets: list[_Target] = []
        self._unreadable: list[Damage] = []
        with open_store(Address.of(path)) as store:
            self.has_checksums = store.manifest is not None
            self._threads = max(system.core_count(), NETWORK_THREADS * store.is_remote)
            length = store.manifest.length if store.manifest else 0
            for name, record in store.manifest.fields.items() if store.manifest else ():
                try:
                    column = open_columns(store, {name: record}, length)[name]
                except DamageError as error:
                    self._unreadable.append(Damage(name, range(length), str(error)))
                    continue
                for part, reader in enumerate(column.arrays):
                    assert isinstance(reader, ChunkReader)
                    self._targets.append(_Target(name, reader, partial(column.samples_in, part)))
            for node in () if store.manifest else nodes_of(store):
                if node.fault or (node.chunks and node.dtype and is_oversized(node.chunks, node.dtype)):
                    self._unreadable.append(Damage(node.path, None, str(why_unreadable(node))))
                elif node.shape and all(node.shape) and node.dtype is not None and is_numeric(node.dtype):
                    self._targets.append(_Target(node.path, store.foreign_reader(node)))
        self.total_bytes = sum(target.reader.grid.count * target.reader.grid.chunk_bytes for target in self._targets)

    def run(self, advance: Callable[[int], None]) -> list[Damage]:
        found = list(self._unreadable)
        with Threads(self._threads, "chunkstore-verify") as pool:
            for checked, damages in run_in_order(pool, self._plan_jobs(), 2 * self._threads):
                found += damages
                advance(checked)
        return _merge_runs(found)

    def _plan_jobs(self) -> Iterator[Callable[[], tuple[int, list[Damage]]]]:
        for target in self._targets:
            grid = target.reader.grid
            step = max(1, JOB_BYTES // grid.chunk_bytes)
            for start in range(0, grid.count, step):
                yield partial(_check, target, range(start, min(start + step, grid.count)))


def _check(target: _Target, chunks: range) -> tuple[int, list[Damage]]:
    size = len(chunks) * target.reader.grid.chunk_bytes
    try:
        _read(target.reader, chunks)
    except DamageError as error:
        if len(chunks) == 1:
            return size, [Damage(target.field, _find_samples(target, chunks[0]), str(error))]
        halves = chunks[: len(chunks) // 2], chunks[len(chunks) // 2 :]
        return size, [damage for half in halves for damage in _check(target, half)[1]]
    return size, []


def _read(reader: ChunkReader, chunks: range) -> None:
    grid = reader.grid
    if not is_oversized(grid.chunks, grid.dtype):
        reader.check_chunks(np.array(chunks))
        return
    for row in chunks:  # An array without chunks has one for each row.
        for region in piece_regions(grid.shape[1:], (1,) * len(grid.shape[1:]), JOB_BYTES // grid.dtype.itemsize):
            low, high = np.array([(part.start, part.stop) for part in region]).T[:, None]
            out = np.empty((high - low)[0], grid.dtype)
            assemble(row_pieces(reader, np.array([row]), low, high), low, high, out)


def _find_samples(target: _Target, chunk: int) -> range | None:
    grid = target.reader.grid
    start = grid.corner(chunk)[0]
    try:
        return target.samples_in(range(start, min(start + grid.chunks[0], grid.shape[0])))
    except DamageError:
        return None


def _merge_runs(damages: list[Damage]) -> list[Damage]:
    """One entry for each run of damaged samples in a field."""
    merged: list[Damage] = []
    for _, group in itertools.groupby(damages, key=lambda damage: damage.field):
        runs: list[Damage] = []
        for damage in sorted(group, key=lambda damage: damage.samples.start if damage.samples else -1):
            last = runs[-1].samples if runs else None
            if last and damage.samples and damage.samples.start <= last.stop:
                runs[-1] = replace(runs[-1], samples=range(last.start, max(last.stop, damage.samples.stop)))
            elif damage.samples or not runs:
                runs.append(damage)
        merged += runs
    return merged
