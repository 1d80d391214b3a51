"""Image files that a `Writer` stores as they are."""

from dataclasses import replace

import numpy as np

from chunkstore.core import Array, DataError, Decoding, Field, Shape, default_axes, shape_text, with_defaults
from chunkstore.fields import check_sample_size
from chunkstore.formats import ImageFile


def decoded_field(name: str, field: Field) -> Field:
    """The field as a dataset will report it, which for an encoded field describes the decoded pixels."""
    if not field.encoded:
        return field
    return with_defaults(name, replace(field, encoded=False, role=with_defaults(name, field).role or "image"))


def decoding_for(field: Field) -> Decoding:
    """Decode as a conversion does: upright and as displayed, masks as indices, and grey as RGB in an RGB field."""
    is_mask = field.role == "mask"
    is_rgb = not is_mask and field.axes == "YXC" and field.shape[-1] == 3
    axes = None if field.axes == default_axes(field.shape) else field.axes
    return Decoding(True, is_mask, "RGB" if is_rgb else None, axes, as_displayed=not is_mask)


def validate_file(field: Field, decoding: Decoding, file: object) -> tuple[Array, Shape]:
    """Decode a file once to check that it fits the field, and return its bytes and its image's shape."""
    if not isinstance(file, bytes | bytearray | memoryview):
        raise DataError(f"it is held encoded, so it takes an image file's bytes, not a {type(file).__name__}")
    data = check_sample_size(np.frombuffer(bytes(file), np.uint8))
    image = ImageFile.of_bytes(bytes(file), decoding, field.dtype)
    image.check_storable()
    if image.differs_from_display and not decoding.as_displayed:
        raise DataError(
            "the file stores inverted or YCbCr values, which this store would not convert; "
            "write all the files to a new store"
        )
    if image.drops_channel:
        raise DataError(f"the file has an alpha channel, and the field's shape is {shape_text(field.shape)}")
    sizes = zip(field.shape, image.shape, strict=False)
    if len(image.shape) != len(field.shape) or any(wanted not in (None, size) for wanted, size in sizes):
        raise DataError(
            f"the file decodes to {shape_text(image.shape)}, but the field's shape is {shape_text(field.shape)}"
        )
    image.pixels()
    return data, image.shape
