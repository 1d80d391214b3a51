"""A store, whose fields are taken as they are."""

from collections.abc import Sequence

from converters.inputs import Input, store_arrays
from converters.layouts.samples import Samples
from converters.options import FOR_FILES, Options


def suits(given: Input, options: Options) -> bool:
    return True  # Opening it says what is wrong with anything else.


def add(inputs: Sequence[Input], into: Samples) -> None:
    options = into.options
    options.refuse([*FOR_FILES, "labels", "encoding", "classes"], "does not apply to a source that is a store")
    if not options.image:
        options.refuse(["mask"], "needs --image NAME=ARRAY")
    into.arrays = store_arrays(inputs[0].name, options.image, options.mask)
    into.skipped += into.arrays.skipped
    if into.arrays.note:
        into.report.note(into.arrays.note)
    if not any(array.decoding for array in into.arrays.fields.values()):
        options.refuse(["keep_encoded"], f"finds no encoded images in {inputs[0].name}")
