"""A store, whose fields are taken as they are."""

from collections.abc import Iterator, Sequence

from chunkstore.core import DataError
from converters.inputs import store_arrays
from converters.layouts.samples import Samples
from converters.layouts.source import Confidence, Reading, Source
from converters.layouts.tables.finding import LABEL_SUFFIXES


def rate(source: Source) -> Iterator[Reading]:
    if source.suffix in LABEL_SUFFIXES:
        raise DataError(f"{source} is a label file; as SOURCE give the folder of the images, and this file as --labels")
    if source.given.tree is None:  # If it is no store, opening it reports that.
        yield Reading(source, "store", Confidence.MATCHED, "a store whose arrays have a row for each sample")


def add(readings: Sequence[Reading], into: Samples) -> None:
    options, given = into.options, readings[0].source.given
    if not options.image:
        options.refuse(["mask"], "needs --image NAME=ARRAY")
    into.arrays = store_arrays(given.address or given.name, options.image, options.mask, not options.stored_values)
    into.skipped += into.arrays.skipped
    if into.arrays.note:
        into.report.note(into.arrays.note)
    if not any(array.decoding for array in into.arrays.fields.values()):
        options.refuse(["keep_encoded"], f"finds no encoded images in {given.name}")
