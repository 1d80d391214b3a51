"""Warnings that are given once, however many batches have cause for them."""

import warnings
from collections.abc import Callable, Mapping

from chunkstore.transforms.engine.sample import Form

Warn = Callable[[str], None]

# Fields that hold places, by their usual names, with what makes geometry move them.
_PLACES = {
    "segmentation": "put InstanceMasks() first to turn it into masks that move",
    "keypoints": """pass open(..., roles={"keypoints": "keypoints"}) to move it""",
    "boxes": "put a function first that turns it into an array",
}


class Once:
    def __init__(self) -> None:
        self._given: dict[str, object] = {}

    def __call__(self, message: str) -> None:
        if self._given.setdefault(message, mine := object()) is mine:  # In one step, since threads share it.
            warnings.warn(message, stacklevel=2)


def left_behind(forms: Mapping[str, Form], warn: Warn) -> dict[str, Form]:
    """The forms that change when the pictures move without some fields that hold places."""
    names = [name for name in _PLACES if name in forms and forms[name].role in (None, "other")]
    names = [name for name in names if name != "boxes" or forms[name].shape is None]  # An array would have its role.
    for name in names:
        if forms[name].role is None:
            warn(
                f"geometry leaves field {name!r} in the pixels of the source; {_PLACES[name]}, "
                """leave it out with fields, or give it the role "other" through roles"""
            )
    return {name: forms[name]._replace(is_left_behind=True) for name in names}
