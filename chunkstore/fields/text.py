"""Text and JSON, as UTF-8."""

import json
from typing import Any

import numpy as np

from chunkstore.core import MAX_NESTING, Array, DamageError, DataError, Field, Indices
from chunkstore.fields.column import Part
from chunkstore.fields.runs import RunColumn, run_parts
from chunkstore.fields.values import check_sample_size
from chunkstore.storage import SMALL_CHUNK_BYTES

# File names and JSON can hold lone surrogates, which must come back as they went in.
TEXT_ERRORS = "surrogatepass"


class TextColumn(RunColumn):
    @staticmethod
    def parts(field: Field) -> list[Part]:
        return run_parts(np.uint8, SMALL_CHUNK_BYTES, 1)

    @staticmethod
    def stored(field: Field, value: object) -> Array:
        if field.dtype == "json":
            value = json.dumps(_plain(value, 0), ensure_ascii=False, separators=(",", ":"))
        elif not isinstance(value, str):
            raise DataError(f"{repr(value)[:60]} is not text")
        return check_sample_size(np.frombuffer(value.encode("utf-8", TEXT_ERRORS), np.uint8))

    def read(self, indices: Indices, check: bool | None) -> Any:
        starts, stops = self._bounds(indices, check)
        flat, bounds = self._runs(starts, stops, check)
        data = flat.tobytes()
        try:
            texts = [data[start:stop].decode("utf-8", TEXT_ERRORS) for start, stop in bounds]
            return texts if self.field.dtype == "text" else [json.loads(text) for text in texts]
        except ValueError:
            raise DamageError(f"it is not {self.field.dtype}") from None


def _plain(value: Any, depth: int) -> Any:
    """The value as JSON will give it back."""
    if depth > MAX_NESTING:
        raise DataError(f"it is nested more than {MAX_NESTING} deep")
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [_plain(item, depth + 1) for item in value]
    if not isinstance(value, dict):
        raise DataError(f"JSON cannot hold a {type(value).__name__}")
    for key in value:
        if not isinstance(key, str):
            raise DataError(f"JSON would turn the key {key!r} into text")
    return {key: _plain(item, depth + 1) for key, item in value.items()}
