"""A loader as a `tf.data.Dataset`."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from chunkstore.core import DataError, UsageError
from chunkstore.integrations.tensors import import_framework
from chunkstore.loading import BatchIterator, Stream, TensorConverter


def make_tf_dataset(stream: Stream) -> Any:
    recipe, sampling, tuple_of = stream.recipe, stream.sampling, stream.recipe.tuple_of
    if recipe.collate_fn is not None or not recipe.batched or not stream.view.length:
        raise UsageError("as_tf_dataset needs at least one sample, a batch_size, and no collate_fn")
    tf = import_framework("tensorflow")
    plain, pipeline = replace(recipe, tuple_of=None, converter=TensorConverter()), recipe.pipeline
    parts = pipeline.finish(pipeline.begin(stream.read_example(np.zeros(1, np.int64))), stream.view.fields)
    example, spec = plain.collate(parts, 1)[0], parts[0].specs
    json_fields = {name for name, field in stream.view.fields.items() if str(field.dtype) == "json"}
    batch_size = sampling.batch_size if sampling.drop_last else None
    signature, as_json = {}, set()
    for name in recipe.list_tuple_fields(example) or example:
        values = example[name]
        if name in spec and spec[name].shape is None:
            signature[name] = tf.TensorSpec([batch_size], tf.string)
            if name in json_fields or not isinstance(values[0], str):
                as_json.add(name)
        elif isinstance(values, list):
            raise UsageError(f'tf.data cannot take field {name!r} as a list of arrays; pass ragged="pad"')
        else:
            shape = spec[name].shape if name in spec else values.shape[1:]
            if sampling.buckets and name in spec and (axes := spec[name].axes) and shape:
                shape = tuple(None if axis in "YX" else size for axis, size in zip(axes, shape, strict=True))
            signature[name] = tf.TensorSpec([batch_size, *(shape or ())], tf.as_dtype(values.dtype))

    def check(name: str, values: Any) -> Any:
        if name in as_json:
            return [json.dumps(value) for value in values]
        # tf.data would cast to the signature, wrapping values without a word.
        if not isinstance(values, list) and values.dtype != example[name].dtype:
            raise DataError(f"field {name!r} was {example[name].dtype} in the first batch and is now {values.dtype}")
        return values

    def generate() -> Iterator[Any]:
        for batch in BatchIterator(stream, plain):
            values = {name: check(name, batch[name]) for name in signature}
            yield tuple(values.values()) if tuple_of else values

    dataset = tf.data.Dataset.from_generator(
        generate, output_signature=tuple(signature.values()) if tuple_of else signature
    )
    if sampling.sampler is not None or stream.cursor.start.offset:  # Passes may differ in length.
        return dataset
    return dataset.apply(tf.data.experimental.assert_cardinality(len(stream)))
