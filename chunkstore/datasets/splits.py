"""Dividing samples into parts."""

import itertools
import math
import operator
from collections.abc import Sequence
from numbers import Integral, Real

import numpy as np

from chunkstore.core import Array, DataError, Indices, Permutation, UsageError, derive_key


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
    count, class_count = int(units.max(initial=-1)) + 1, int(classes.max(initial=0)) + 1
    wanted = np.flatnonzero(shares)
    if count < len(wanted):
        raise DataError(f"{count} groups cannot fill {len(wanted)} parts")
    turns = np.empty(count, np.int64)
    turns[Permutation(count, derive_key("split", seed))(np.arange(count))] = np.arange(count)
    # For each unit in turn, its classes and how many samples it has of each.
    pairs, sizes = np.unique(turns[units] * class_count + classes, return_counts=True)
    firsts = np.searchsorted(pairs, np.arange(count) * class_count)
    halves = (np.add.reduceat(sizes * sizes, firsts) / 2).tolist()
    present, amounts = (pairs % class_count).tolist(), sizes.tolist()
    # Plain lists, since each choice depends on the one before, and numpy is slow with so few numbers.
    filled = [([0] * class_count, share) for share in shares[wanted].tolist()]
    empty, chosen = set(range(len(wanted))), list[int]()
    for (start, stop), half in zip(itertools.pairwise([*firsts.tolist(), len(pairs)]), halves, strict=True):
        if stop - start == 1:
            label, amount = present[start], amounts[start]
            fullness = [(held[label] * amount + half) / share for held, share in filled]
        else:
            of_labels, each = operator.itemgetter(*present[start:stop]), amounts[start:stop]
            fullness = [(sum(map(operator.mul, of_labels(held), each)) + half) / share for held, share in filled]
        part = min(empty) if count - len(chosen) == len(empty) else fullness.index(min(fullness))
        for at in range(start, stop):
            filled[part][0][present[at]] += amounts[at]
        empty.discard(part)
        chosen.append(part)
    return np.asarray(wanted[chosen][turns[units]])


def numbered(values: Array | list[str]) -> Indices:
    """Each value's rank among the distinct ones."""
    if not isinstance(values, list):
        return np.unique(values, return_inverse=True)[1]
    ranks = {value: rank for rank, value in enumerate(sorted(set(values)))}
    return np.fromiter(map(ranks.__getitem__, values), np.int64, len(values))
