"""The field that tells which split of a published data set each sample came from."""

from collections.abc import Mapping

import numpy as np

from chunkstore.core import Field
from chunkstore.datasets import SPLIT_FIELD
from converters.labels import Naming, Values
from converters.layouts import Samples


def planned(samples: Samples, naming: Naming, stored: Mapping[str, Field]) -> dict[str, Values]:
    """It yields to a label of its name, and is left out of a store that lacks it."""
    records = [*samples.records, *(each for objects in samples.objects for each in objects)]
    if SPLIT_FIELD in naming.taken or any(SPLIT_FIELD in record for record in records):
        return {}
    if not any(samples.splits):
        return _blank(samples, stored)
    name = naming.final(SPLIT_FIELD, is_label=False)
    if name is None or (stored and name not in stored):
        return {}
    splits = [split or "" for split in samples.splits]
    if naming.is_categorical(name, SPLIT_FIELD) or (stored and stored[name].classes is not None):
        classes, indices = np.unique(splits, return_inverse=True)
        return {naming.claim(name): Values(Field("int64", classes=classes.tolist()), indices.astype(np.int64))}
    return {naming.claim(name): Values(Field("text"), splits)}


def _blank(samples: Samples, stored: Mapping[str, Field]) -> dict[str, Values]:
    if stored.get(SPLIT_FIELD) != Field("text") or f"{SPLIT_FIELD}.valid" in stored:
        return {}
    samples.report.note("the new samples belong to no split, so their 'split' is empty; a top folder `train` names one")
    return {SPLIT_FIELD: Values(Field("text"), [""] * len(samples))}
