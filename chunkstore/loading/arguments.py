"""Checking a loader's arguments. What torch's DataLoader refuses is a ValueError here too."""

import warnings
from numbers import Integral, Real
from typing import Any

import numpy as np

from chunkstore.core import Array, UsageError
from chunkstore.datasets import Dataset, number_values
from chunkstore.transforms import Ragged, check_fill, check_policy


def parse_integer(name: str, value: Any, least: int | None) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or (least is not None and value < least):
        raise UsageError(f"{name} must be an integer{'' if least is None else f' of at least {least}'}, not {value!r}")
    return int(value)


def _refuse_with(name: str, **others: object) -> None:
    if given := [other for other, is_given in others.items() if is_given]:
        raise UsageError(f"{name} is mutually exclusive with {' and '.join(given)}")


def check_order(
    batch_size: Any, shuffle: Any, drop_last: Any, weights: Any, sampler: Any, batch_sampler: Any, even_batches: Any
) -> None:
    if even_batches is not None and not isinstance(even_batches, bool):
        raise UsageError(f"even_batches must be True, False or None, not {even_batches!r}")
    if shuffle not in (True, False, None, "block"):
        raise UsageError(f'shuffle must be True, False or "block", not {shuffle!r}')
    if drop_last not in (True, False):
        raise UsageError(f"drop_last must be True or False, not {drop_last!r}")
    has_weights = weights is not None
    if batch_sampler is not None:
        others = {"batch_size": batch_size != 1, "sampler": sampler is not None, "weights": has_weights}
        _refuse_with("batch_sampler", shuffle=shuffle, drop_last=drop_last, **others)
    if sampler is not None:
        _refuse_with("sampler", shuffle=shuffle, weights=has_weights)
    if shuffle == "block":
        _refuse_with('shuffle="block"', weights=has_weights)
    if batch_size is None:
        _refuse_with("batch_size=None, which gives single samples,", drop_last=drop_last)
    else:
        parse_integer("batch_size", batch_size, 1)


def check_buckets(batch_size: Any, shuffle: Any, sampler: Any, batch_sampler: Any) -> None:
    others = {"batch_size=None": batch_size is None, 'shuffle="block"': shuffle == "block"}
    _refuse_with("buckets", sampler=sampler is not None, batch_sampler=batch_sampler is not None, **others)


def check_workers(
    num_workers: Any, prefetch_factor: Any, timeout: Any, persistent_workers: bool, processes: Any
) -> None:
    if processes not in (True, False):
        raise UsageError(f"processes must be True or False, not {processes!r}; num_workers says how many")
    if num_workers is not None:
        parse_integer("num_workers", num_workers, 0)
    if prefetch_factor is not None:
        parse_integer("prefetch_factor", prefetch_factor, 1)
    if not isinstance(timeout, Real) or not float(timeout) >= 0:
        raise UsageError(f"timeout must be a number of seconds, or 0 to wait for ever, not {timeout!r}")
    if num_workers == 0:
        prefetches = prefetch_factor not in (2, None)
        _refuse_with(
            "num_workers=0",
            prefetch_factor=prefetches,
            timeout=timeout,
            persistent_workers=persistent_workers,
            processes=processes,
        )


def check_batches(ragged: Ragged, collate_fn: Any, batched: bool, fill: Any) -> None:
    check_policy(ragged)
    if fill is not None:
        check_fill(fill, by_channel=False)
        if "pad" not in ([ragged] if isinstance(ragged, str) else ragged.values()):
            raise UsageError('fill is what ragged="pad" pads with, and nothing is padded; a crop has a fill of its own')
    if collate_fn is not None or not batched:
        _refuse_with("collate_fn" if batched else "batch_size=None", ragged=ragged != "error")


def accumulate_weights(weights: Any, length: int) -> Array:
    """The running total of the weights, which ends at 1."""
    try:
        values = np.asarray(weights, np.float64)
    except (TypeError, ValueError):
        raise UsageError("weights must be numbers") from None
    if values.shape != (length,):
        raise UsageError(f"weights needs one number for each of the {length} samples, and has shape {values.shape}")
    if not (np.isfinite(values) & (values >= 0)).all() or not values.any():
        raise UsageError("weights must be finite and not negative, and not all zero")
    totals = np.cumsum(values / values.max())
    return np.asarray(totals / totals[-1])


def balance_classes(dataset: Dataset, name: str) -> Array:
    """Weights with which every value of the field is drawn equally often."""
    field = dataset.fields[name]
    if field.shape or not (field.dtype.kind in "biu" if isinstance(field.dtype, np.dtype) else field.dtype == "text"):
        raise UsageError(
            f"weights={name!r} balances one class or text a sample, which that field does not hold; "
            f"if it holds the weights themselves, pass weights=dataset.column({name!r})"
        )
    values = dataset.column(name)
    classes = number_values(values)
    weights = 1 / np.bincount(classes)[classes]
    if field.classes is not None and (unlabelled := values < 0).any():
        warnings.warn(f"{unlabelled.sum():,} samples have no {name!r}, and are never drawn", stacklevel=3)
        weights[unlabelled] = 0
    return weights
