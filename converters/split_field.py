"""The field that tells which split of a published data set each sample came from."""

from collections.abc import Mapping

import numpy as np

from chunkstore.core import DataError, Field, itemize
from chunkstore.datasets import SPLIT_FIELD, purpose_of
from converters.labels import Naming, Values
from converters.layouts import Samples, split_folder


def plan(samples: Samples, naming: Naming, stored: Mapping[str, Field]) -> dict[str, Values]:
    """Plan the field `split`, unless a label has that name or the store that is appended to lacks the field."""
    records = [*samples.records, *(each for objects in samples.objects for each in objects)]
    if SPLIT_FIELD in naming.taken or any(SPLIT_FIELD in record for record in records):
        return {}
    splits = [split or "" for split in samples.splits]
    if not any(splits):
        if stored.get(SPLIT_FIELD) != Field("text") or f"{SPLIT_FIELD}.valid" in stored:
            return {}
        return {SPLIT_FIELD: Values(Field("text"), _splits_of_sources(samples))}
    if (name := naming.final_name(SPLIT_FIELD, is_label=False)) is None:
        return {}
    if stored and name not in stored:
        _check_unmixed(set(splits))
        return {}
    if naming.is_categorical(name, SPLIT_FIELD) or (stored and stored[name].classes is not None):
        classes, indices = np.unique(splits, return_inverse=True)
        return {naming.claim(name): Values(Field("int64", classes=classes.tolist()), indices.astype(np.int64))}
    return {naming.claim(name): Values(Field("text"), splits)}


def _splits_of_sources(samples: Samples) -> list[str]:
    """Take each sample's split from the name of its SOURCE, as when pets/val is appended to a store with splits."""
    names = {tree: split_folder(tree) or "" for tree in {file.tree for file in samples.files}}
    if not (names and all(names.values())):
        samples.report.note("the new samples belong to no split, so their 'split' is empty; a folder `train` names one")
    return [names[file.tree] for file in samples.files] or [""] * len(samples)


def _check_unmixed(splits: set[str]) -> None:
    purposes = set(map(purpose_of, splits)) - {None}
    if "train" in purposes and len(purposes) > 1:
        raise DataError(
            f"the new samples are of the splits {itemize(map(repr, sorted(splits)))}, and the store has no field "
            "'split' to keep them apart; append one with --split, or pass --drop split to mix them"
        )
