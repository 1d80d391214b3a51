"""Dividing samples into parts."""

import math
from collections.abc import Sequence
from numbers import Integral, Real

import numpy as np

from chunkstore.core import DataError, Indices, Permutation, UsageError, derive_key, groups


def assign_parts(
    length: int, shares: Sequence[float], seed: int, classes: Indices | None, units: Indices | None
) -> Indices:
    """The part that each sample falls in. `classes` and `units` (groups that stay together) are numbered from 0."""
    sizes = _sizes(length, shares)
    if units is not None:
        return _assign_units(units, np.zeros_like(units) if classes is None else classes, np.array(shares, float), seed)
    order = Permutation(length, derive_key("split", seed))(np.arange(length))
    turns = np.repeat(np.arange(len(sizes)), sizes)
    if classes is not None:
        # With each part's turns spread evenly along the samples, every class gets its share to within about one.
        order = order[np.argsort(classes[order], kind="stable")]
        turns = turns[
            np.argsort(np.concatenate([(np.arange(size) + 0.5) / max(size, 1) for size in sizes]), kind="stable")
        ]
    parts = np.empty(length, np.int64)
    parts[order] = turns
    return parts


def _sizes(length: int, shares: Sequence[float]) -> list[int]:
    if (
        isinstance(shares, Sequence | np.ndarray)
        and len(shares)
        and all(isinstance(s, Real) and s >= 0 for s in shares)
    ):
        if all(isinstance(share, Integral) for share in shares) and sum(shares) == length:
            return [int(share) for share in shares]
        if math.isclose(sum(shares), 1):
            edges = [0, *(round(length * total) for total in np.cumsum(shares[:-1]).tolist()), length]
            return list(np.diff(edges).tolist())
    raise UsageError(f"split takes fractions that add up to 1, or counts that add up to {length}, not {shares!r}")


def _assign_units(units: Indices, classes: Indices, shares: np.ndarray, seed: int) -> Indices:
    """Each unit, in random order, goes to the part that is furthest from its share of that unit's classes."""
    members = [positions for _, positions in groups(units)]
    wanted = np.flatnonzero(shares)
    if len(members) < len(wanted):
        raise DataError(f"{len(members)} groups cannot fill {len(wanted)} parts")
    filled = np.zeros((len(wanted), int(classes.max()) + 1))
    empty = set(range(len(wanted)))
    parts = np.empty(len(units), np.int64)
    for done, unit in enumerate(Permutation(len(members), derive_key("split", seed))(np.arange(len(members))).tolist()):
        present, counts = np.unique(classes[members[unit]], return_counts=True)
        fullness = (filled[:, present] + counts / 2) @ counts / shares[wanted]
        part = min(empty) if len(members) - done == len(empty) else int(np.argmin(fullness))
        filled[part, present] += counts
        empty.discard(part)
        parts[members[unit]] = wanted[part]
    return parts
