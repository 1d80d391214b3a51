"""A store, whose fields are taken as they are."""

from collections.abc import Sequence

from chunkstore.core import DataError
from chunkstore.formats import SUFFIXES
from converters.inputs import Input, store_arrays, suffix_of
from converters.layouts.images import LABEL_SUFFIXES
from converters.layouts.samples import Samples
from converters.options import FOR_FILES, Options


def suits(given: Input, options: Options) -> bool:
    return True  # Opening it says what is wrong with anything else.


def add(inputs: Sequence[Input], into: Samples) -> None:
    options, file = into.options, inputs[0].entry
    if file and (suffix := suffix_of(file.name)) in SUFFIXES | LABEL_SUFFIXES:
        advice = "the folder of the images" + ", and this file as --labels" * (suffix in LABEL_SUFFIXES)
        raise DataError(f"{file} is one file, and not an HDF5 or Zarr store; as SOURCE give {advice}")
    options.refuse([*FOR_FILES, "labels", "encoding", "classes"], "does not apply to a source that is a store")
    if not options.image:
        options.refuse(["mask"], "needs --image NAME=ARRAY")
    into.arrays = store_arrays(
        inputs[0].address or inputs[0].name, options.image, options.mask, not options.stored_values
    )
    into.skipped += into.arrays.skipped
    if into.arrays.note:
        into.report.note(into.arrays.note)
    if not any(array.decoding for array in into.arrays.fields.values()):
        options.refuse(["keep_encoded"], f"finds no encoded images in {inputs[0].name}")
