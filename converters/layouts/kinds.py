"""The table of layouts."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from chunkstore.core import UsageError
from converters.inputs import Input
from converters.layouts import idx, images, store
from converters.layouts.samples import Samples
from converters.options import Options
from converters.report import Report


class Layout(NamedTuple):
    suits: Callable[[Input, Options], bool]
    add: Callable[[Sequence[Input], Samples], None]  # Takes together the neighbouring inputs that it suits.
    gives_arrays: bool = False


# The first that suits an input reads it.
LAYOUTS = (
    Layout(images.suits, images.add),
    Layout(idx.suits, idx.add, gives_arrays=True),
    Layout(store.suits, store.add, gives_arrays=True),
)


def list_samples(inputs: Sequence[Input], options: Options, report: Report) -> Samples:
    chosen = [(next(layout for layout in LAYOUTS if layout.suits(each, options)), each) for each in inputs]
    if lone := next((each for layout, each in chosen if layout.gives_arrays), None):
        if len(inputs) > 1:
            raise UsageError(
                f"{lone.name} is not a folder of images, so it must be the only SOURCE; add others with --append"
            )
        options.refuse(["scheduler", "executor"], "applies to folders of images")
    samples = Samples(options, report)
    for layout, group in itertools.groupby(chosen, key=lambda pair: pair[0]):
        layout.add([each for _, each in group], samples)
    return samples
