"""A loader as a `tf.data.Dataset`."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from chunkstore.core import DataError, UsageError
from chunkstore.loading.frameworks import imported
from chunkstore.transforms import Form


def tf_dataset(
    batches: Callable[[], Iterable[Mapping[str, Any]]],
    example: Mapping[str, Any],
    form: Mapping[str, Form],
    json_fields: set[str],
    tuple_of: Sequence[str] | None,
    batch_size: int | None,
) -> Any:
    """`example` is one batch, and `batch_size` is given if every batch has it."""
    tf = imported("tensorflow")
    signature, as_json = {}, set()
    for name in tuple_of or example:
        values = example[name]
        if name in form and form[name].shape is None:
            signature[name] = tf.TensorSpec([batch_size], tf.string)
            if name in json_fields or not isinstance(values[0], str):
                as_json.add(name)
        elif isinstance(values, list):
            raise UsageError(f'tf.data cannot take field {name!r} as a list of arrays; pass ragged="pad"')
        else:
            shape = form[name].shape if name in form else values.shape[1:]
            signature[name] = tf.TensorSpec([batch_size, *(shape or ())], tf.as_dtype(values.dtype))

    def checked(name: str, values: Any) -> Any:
        if name in as_json:
            return [json.dumps(value) for value in values]
        # tf.data would cast to the signature, wrapping values without a word.
        if not isinstance(values, list) and values.dtype != example[name].dtype:
            raise DataError(f"field {name!r} was {example[name].dtype} in the first batch and is now {values.dtype}")
        return values

    def generate() -> Iterator[Any]:
        for batch in batches():
            values = {name: checked(name, batch[name]) for name in signature}
            yield tuple(values.values()) if tuple_of else values

    return tf.data.Dataset.from_generator(
        generate, output_signature=tuple(signature.values()) if tuple_of else signature
    )
