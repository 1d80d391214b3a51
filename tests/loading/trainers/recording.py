"""What the jobs share. A step is written down as its samples' ids and the draws of their transform."""

import json
from pathlib import Path

import chunkstore


def draw(sample, rng):
    return sample | {"draw": rng.integers(2**20)}


def loader_of(batch_size, store="store.h5", **options):
    return chunkstore.Loader(store, batch_size, **{"shuffle": True, "fields": ["id"], "transforms": [draw]} | options)


def step_of(batch):
    return [list(pair) for pair in zip(batch["id"].tolist(), batch["draw"].tolist(), strict=True)]


def epochs_of(loader, count):
    return [list(map(step_of, loader)) for _ in range(count)]


def write_down(rank, results):
    path = Path(f"rank{rank}.json")
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | results))
