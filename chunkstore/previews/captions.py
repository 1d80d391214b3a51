"""A sample's labels, as lines of text."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from chunkstore.core import Field
from chunkstore.previews.panels import Specs, Values

SHOWN_NUMBERS = 8


def name_class(index: int, field: Field | None) -> str:
    names = field.classes or () if field else ()
    return names[int(index)] if 0 <= index < len(names) else str(index)


def describe_labels(values: Values, specs: Specs, fields: Mapping[str, Field]) -> list[str]:
    """A line for each label, with classes first. The stored `fields` give the names of the classes."""
    names = [
        name
        for name, value in values.items()
        if name != "path"
        and "visible" not in name.split(".")[1:]
        and specs[name].role in (None, "other")
        and (isinstance(value, str) if specs[name].shape is None else np.ndim(value) < 2)
    ]
    has_classes = {name for name, field in fields.items() if field.classes is not None or name.lower() == "label"}
    names.sort(key=lambda name: (name not in has_classes, None in (specs[name].shape or ())))
    return [f"{name}: {_describe(values[name], fields.get(name))}" for name in names]


def _describe(value: Any, field: Field | None) -> str:
    if isinstance(value, str):
        return value
    numbers = np.ravel(value)
    if field and not field.shape and np.ndim(value) == 1 and numbers.dtype.kind not in "biu":  # After MixUp or CutMix.
        shares = [(at, float(numbers[at])) for at in np.argsort(-numbers)[:SHOWN_NUMBERS].tolist()]
        return ", ".join(f"{name_class(at, field)} {share:.2f}" for at, share in shares if share >= 0.005)
    if field and field.classes is not None:
        return ", ".join(dict.fromkeys(name_class(each, field) for each in numbers.tolist()))
    return ", ".join(
        f"{each:.4g}" if isinstance(each, float) else str(each) for each in numbers[:SHOWN_NUMBERS].tolist()
    )
