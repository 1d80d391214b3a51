"""The rows for what it costs to check raw chunks the first time that they are read."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import chunkstore
from benchmarks import peers
from benchmarks.data import Data
from benchmarks.measuring import Contender, Run
from benchmarks.rows import BACKENDS, FIELDS, Row, recipes

SETS = {
    "mnist": ("mnist", "MNIST", []),
    "raw": ("crops", "128×128×3", []),
    "cifar": ("tiny", "32×32×3 with its recipe", recipes.RECIPES["cifar"][2]),
}


def _later_epoch(data: Data, suffix: str, **options: Any) -> Run:
    return peers.counting(chunkstore.Loader(data.store(suffix), 256, True, fields=FIELDS, as_tuple=True, **options))


class _FirstEpoch:
    """The store is opened anew, off the clock, before each epoch. Its files stay in the page cache."""

    def __init__(self, data: Data, suffix: str, **options: Any) -> None:
        self._open = partial(_later_epoch, data, suffix, **options)

    def set_up(self) -> None:
        self._run = self._open()

    def __call__(self) -> int:
        return self._run()


def rows(source: Path, folder: Path, scale: float) -> Iterator[Row]:
    for key, (name, title, transforms) in SETS.items():
        data = Data(source, folder, name, scale)
        first, later = (partial(kind, data, transforms=transforms) for kind in (_FirstEpoch, _later_epoch))
        contenders = [Contender(backend, partial(first, suffix)) for backend, suffix in BACKENDS.items()]
        contenders += [
            *(
                Contender(f"ours, later, {backend.split()[1]}", partial(later, each))
                for backend, each in BACKENDS.items()
            ),
            Contender("ours, first, verify=False", partial(first, ".h5", verify=False)),
            Contender("ours, later, verify=False", partial(later, ".h5", verify=False)),
        ]
        yield Row(f"first-{key}", f"The first epoch of {title}", contenders)
