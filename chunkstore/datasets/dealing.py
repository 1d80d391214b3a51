"""Assigning samples to the parts of a random split. Users' splits depend on these exact results.

Classes and groups are numbered from 0. `assigned[part, class]` counts the samples so far, and is updated in place.
"""

import itertools
import operator
from collections.abc import Sequence

import numpy as np

from chunkstore.core import Array, Indices, Permutation

BALANCING_SAMPLES = 10_000  # The last samples of an append are assigned one by one, to even out rounding.


def part_sizes(length: int, fractions: Sequence[float]) -> Indices:
    return np.diff([0, *(round(length * total) for total in np.cumsum(fractions[:-1]).tolist()), length])


def deal_samples(classes: Indices | None, length: int, fractions: Sequence[float], key: int) -> Indices:
    """The part of each sample."""
    sizes, order = part_sizes(length, fractions), Permutation(length, key)(np.arange(length))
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


def deal_more_samples(classes: Indices, assigned: Indices, fractions: Sequence[float], key: int) -> Indices:
    """Assign appended samples, in random order, each to the part that most lacks its class and samples overall."""
    parts, order = np.empty(len(classes), np.int64), Permutation(len(classes), key)(np.arange(len(classes)))
    shares = np.array(fractions, float)
    limits = np.ceil((shares * (assigned.sum() + len(classes))).round(6))
    bulk, rest = order[:-BALANCING_SAMPLES], order[-BALANCING_SAMPLES:]
    parts[bulk] = deal_samples(classes[bulk], len(bulk), fractions, key)
    np.add.at(assigned, (parts[bulk], classes[bulk]), 1)
    sizes = assigned.sum(axis=1)
    for sample, label in zip(rest.tolist(), classes[rest].tolist(), strict=True):
        present = assigned[:, label] + sizes
        parts[sample] = part = np.argmax(np.where(sizes < limits, shares * (present.sum() + 2) - present, -np.inf))
        assigned[part, label] += 1
        sizes[part] += 1
    return parts


def deal_groups(group_ids: Indices, classes: Indices, assigned: Indices, shares: Array, key: int) -> Indices:
    """Each group, in random order, goes to the part that is furthest from its share of that group's classes."""
    count, class_count, wanted = int(group_ids.max()) + 1, assigned.shape[1], np.flatnonzero(shares)
    turns = np.empty(count, np.int64)
    turns[Permutation(count, key)(np.arange(count))] = np.arange(count)
    # For each group in turn, its classes and how many samples it has of each.
    pairs, sizes = np.unique(turns[group_ids] * class_count + classes, return_counts=True)
    firsts = np.searchsorted(pairs, np.arange(count) * class_count)
    halves = (np.add.reduceat(sizes * sizes, firsts) / 2).tolist()
    present, amounts = (pairs % class_count).tolist(), sizes.tolist()
    # Plain lists, since each choice depends on the one before, and numpy is slow with so few numbers.
    filled = list(zip(assigned[wanted].tolist(), shares[wanted].tolist(), strict=True))
    empty, chosen = {part for part, (counts, _) in enumerate(filled) if not any(counts)}, list[int]()
    for (start, stop), half in zip(itertools.pairwise([*firsts.tolist(), len(pairs)]), halves, strict=True):
        if stop - start == 1:
            label, amount = present[start], amounts[start]
            fullness = [(counts[label] * amount + half) / share for counts, share in filled]
        else:
            of_labels, each = operator.itemgetter(*present[start:stop]), amounts[start:stop]
            fullness = [(sum(map(operator.mul, of_labels(counts), each)) + half) / share for counts, share in filled]
        part = min(empty) if count - len(chosen) <= len(empty) else fullness.index(min(fullness))
        for at in range(start, stop):
            filled[part][0][present[at]] += amounts[at]
        empty.discard(part)
        chosen.append(part)
    assigned[wanted] = [counts for counts, _ in filled]
    return np.asarray(wanted[chosen][turns[group_ids]])
