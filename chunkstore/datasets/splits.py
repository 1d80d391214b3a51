"""Dividing a view into parts, so that no stored sample is in two and none changes its part after an append."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from chunkstore.core import Array, DataError, Indices, UsageError, derive_key, groups
from chunkstore.datasets.dealing import deal_groups, deal_more_samples, deal_samples, part_sizes
from chunkstore.datasets.stored import Stored
from chunkstore.datasets.view import View
from chunkstore.datasets.views.joining import renumber


def assign_parts(view: View, shares: Sequence[float], seed: int, stratify: str | None, group: str | None) -> Indices:
    """The part that each sample falls in."""
    fractions = _parse_fractions(shares, view.length)
    classes = None if stratify is None else _rank(view, stratify, _read_column(view, stratify))
    stores, rows, appends = _trace_origins(view)
    identities = rows * len(view.stores) + stores
    firsts = _first_appearances(identities)
    is_first = firsts == np.arange(view.length)
    values = None if group is None else _read_column(view, group)
    if values is None and not is_first.all():
        sizes = part_sizes(int(np.sum(is_first & (appends == 0))), fractions)
        if np.count_nonzero(sizes) < np.count_nonzero(fractions):
            values = identities  # Too few stored samples to fill every part by rounding, so treat each as a group.
    if values is None:
        parts = np.empty(view.length, np.int64)
        classes = None if classes is None else classes[is_first]
        are_counts = fractions is not shares
        parts[is_first] = _assign_samples(classes, stores[is_first], appends[is_first], fractions, seed, are_counts)
        return parts[firsts]
    group_ids = number_values(values) if group is None else _rank(view, group, values)
    if (group_ids[firsts] != group_ids).any():
        raise DataError(f"a sample is here twice, with different values of {group!r}; split first, and then join")
    if (count := int(group_ids.max(initial=-1)) + 1) < np.count_nonzero(fractions):
        what = "stored samples" if group is None else "groups"
        raise DataError(f"{count} {what} cannot fill {np.count_nonzero(fractions)} parts")
    group_parts = np.full(count, -1)
    if appends.any() and _number_stores(view).any():
        # The order of appends across stores is unknown, so a new group's part depends only on its value.
        new = np.flatnonzero(~np.isin(group_ids, group_ids[appends == 0]))
        new = new[np.unique(group_ids[new], return_index=True)[1]]
        names = dict(enumerate(view.fields[group].classes or ())) if group else {}
        draws = [derive_key("split", seed, ascii(str(names.get(values[at], values[at])))) / 2**64 for at in new]
        group_parts[group_ids[new]] = np.searchsorted(np.cumsum(fractions[:-1]), draws, side="right")
    classes = np.zeros_like(group_ids) if classes is None else classes
    return _assign_groups(classes, group_ids, group_parts, appends, np.array(shares, float), seed)


def append_lengths(view: View) -> tuple[int, ...]:
    """The `appended_at` that a saved copy must record, so that it splits as this view does."""
    if not any(store.appended_at for store in view.stores):
        return ()
    stores, _, appends = _trace_origins(view)
    steps = np.diff(appends, prepend=0)
    return () if stores.any() or (steps < 0).any() else tuple(np.flatnonzero(steps).tolist())


def _parse_fractions(shares: Sequence[float], length: int) -> Sequence[float]:
    if (
        isinstance(shares, Sequence | np.ndarray)
        and len(shares)
        and all(isinstance(s, Real) and s >= 0 for s in shares)
    ):
        if all(isinstance(share, Integral) for share in shares) and sum(shares) == length:
            return [share / max(length, 1) for share in shares]
        if math.isclose(sum(shares), 1):
            return shares
    raise UsageError(f"split takes fractions that add up to 1, or counts that add up to {length}, not {shares!r}")


def _read_column(view: View, name: str) -> Any:
    if name in view.fields and (view.fields[name].shape or str(view.fields[name].dtype) == "json"):
        raise UsageError(f"a split needs one number or text a sample, and field {name!r} holds more")
    return view.column(name)


def _rank(view: View, name: str, values: Any) -> Indices:
    """Number a field's distinct values. Classes of joined stores keep the order that they had before any append."""
    lists = {field.classes for store in view.stores if (field := store.fields.get(name))}
    if len(lists) < 2 or (classes := view.fields[name].classes) is None:
        return number_values(values)
    order = dict.fromkeys([*(each for store in view.stores for each in _original_classes(store, name)), *classes])
    ranks = {each: rank for rank, each in enumerate(order)}
    return number_values(renumber(np.array([ranks[each] for each in classes]), values))


def _original_classes(store: Stored, name: str) -> tuple[str, ...]:
    classes = store.fields[name].classes or ()
    if not store.appended_at:
        return classes
    original, added = np.split(_read_column(store, name).astype(np.int64), store.appended_at[:1])
    return classes[: added[added > original.max(initial=-1)].min(initial=len(classes))]


def _number_stores(view: View) -> Indices:
    """Number the stores. One that was opened twice, perhaps before and after a change, has one number."""
    newest, numbers = dict[str, str](), dict[str, int]()
    for store in sorted(view.stores, key=lambda store: len(store.lineage)):
        newest |= dict.fromkeys(store.lineage, store.lineage[-1])
    return np.array([numbers.setdefault(newest[store.lineage[-1]], len(numbers)) for store in view.stores])


def _trace_origins(view: View) -> tuple[Indices, Indices, Indices]:
    """For each sample: its store's number, its index there, and the append that added it, or 0 for none."""
    owners, rows = view.locate(np.arange(view.length))
    stores, appends = view.stores, np.zeros_like(rows)
    for owner, positions in groups(owners):
        appends[positions] = np.searchsorted(stores[owner].appended_at, rows[positions], side="right")
    return _number_stores(view)[owners], rows, appends


def _first_appearances(identities: Indices) -> Indices:
    if (np.diff(identities) > 0).all():
        return np.arange(len(identities))
    _, firsts, inverse = np.unique(identities, return_index=True, return_inverse=True)
    return firsts[inverse]


def _assign_samples(
    classes: Indices | None, stores: Indices, appends: Indices, fractions: Sequence[float], seed: int, are_counts: bool
) -> Indices:
    """Assign the original samples first, and then each append in turn, so that an append moves no earlier sample."""
    parts, is_original = np.empty_like(appends), appends == 0
    original_classes = None if classes is None else classes[is_original]
    parts[is_original] = deal_samples(original_classes, int(is_original.sum()), fractions, derive_key("split", seed))
    if len(later := np.flatnonzero(appends)):
        classes = np.zeros_like(appends) if classes is None else classes
        original = np.zeros((len(fractions), classes.max() + 1), np.int64)
        np.add.at(original, (parts[is_original], classes[is_original]), 1)
        for _, positions in groups(stores[later]):
            # The order of appends across stores is unknown, so each store goes alone, unless counts must be exact.
            assigned, own = original if are_counts else original.copy(), later[positions]
            for _, added in groups(appends[own]):
                key = derive_key("split", seed, int(assigned.sum()))
                parts[own[added]] = deal_more_samples(classes[own[added]], assigned, fractions, key)
    return parts


def _assign_groups(
    classes: Indices, group_ids: Indices, group_parts: Indices, appends: Indices, shares: Array, seed: int
) -> Indices:
    """Assign the groups, append by append. `group_parts` has each group's part, or -1 until it is assigned."""
    assigned = np.zeros((len(shares), classes.max(initial=0) + 1), np.int64)
    for append, added in groups(appends):
        key = derive_key("split", seed, int(assigned.sum())) if append else derive_key("split", seed)
        is_known = group_parts[group_ids[added]] >= 0
        known, new = added[is_known], added[~is_known]
        np.add.at(assigned, (group_parts[group_ids[known]], classes[known]), 1)
        if len(new):
            ranks = group_ids if len(new) == len(group_ids) else number_values(group_ids[new])
            group_parts[group_ids[new]] = deal_groups(ranks, classes[new], assigned, shares, key)
    return group_parts[group_ids]


def number_values(values: Array | list[str]) -> Indices:
    """Each value's rank among the distinct ones."""
    if not isinstance(values, list):
        return np.unique(values, return_inverse=True)[1]
    ranks = {value: rank for rank, value in enumerate(sorted(set(values)))}
    return np.fromiter(map(ranks.__getitem__, values), np.int64, len(values))
