"""Masks that are drawn in colours: finding those, and turning them into class indices."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from chunkstore.core import Array, DataError, UsageError

Colours = tuple[int, ...]  # Each is 0xRRGGBBAA.

MOST_LISTED = 256
SMEAR_LEVELS = 32  # Lossy compression leaves values this close to the ones that were drawn.


class ColourSurvey(NamedTuple):
    is_grey: bool  # Its first channel tells all its pixels apart.
    has_lossy_artefacts: bool
    colours: Colours  # At most `MOST_LISTED` + 1. Empty for a mask deeper than 8 bits.


def parse_colours(given: str | Iterable[object]) -> Colours:
    colours = []
    for each in given.split(",") if isinstance(given, str) else given:
        if not (match := re.fullmatch(r"#?([0-9a-f]{6})([0-9a-f]{2})?", str(each).strip().lower())):
            raise UsageError(f"--mask-colors takes colours such as 000000,ff0000, with alpha as RRGGBBAA, not {each!r}")
        colours.append(int(match[1] + (match[2] or "ff"), 16))
    if not colours or len(set(colours)) < len(colours):
        raise UsageError("--mask-colors needs a different colour for each class")
    return tuple(colours)


def colour_text(colour: int) -> str:
    return f"{colour:08x}".removesuffix("ff")


def survey_colours(pieces: Iterable[Array], channels: int, is_lossy: bool) -> ColourSurvey:
    flat = (piece.reshape(-1, channels) for piece in pieces)
    found = np.unique(np.concatenate([np.unique(pixels[_run_starts(pixels)], axis=0) for pixels in flat]), axis=0)
    greys = np.unique(found[:, 0])
    is_grey = len(greys) == len(found) and (channels < 3 or bool((found[:, :3] == found[:, :1]).all()))
    has_lossy_artefacts = is_lossy and (not is_grey or bool((np.diff(greys) < SMEAR_LEVELS).any()))
    colours = _pack(found[: MOST_LISTED + 1]).tolist() if found.dtype == np.uint8 else []
    return ColourSurvey(is_grey, has_lossy_artefacts, tuple(colours))


def _run_starts(pixels: Array) -> Array:
    """Where each run of equal pixels starts. A mask is mostly long runs, so only these need to be looked at."""
    return np.flatnonzero(np.r_[True, (pixels[1:] != pixels[:-1]).any(axis=1)])


def class_indices(pixels: Array, colours: Colours, nearest: bool) -> Array:
    """Turn channels-last pixels into indices into `colours`. With `nearest`, take the closest colour."""
    if pixels.dtype != np.uint8:
        raise DataError(f"it is {pixels.dtype}, and --mask-colors applies to masks of 8 bits")
    packed = _pack(pixels).ravel()
    starts = _run_starts(packed[:, None])
    found, positions = np.unique(packed[starts], return_inverse=True)
    if not nearest and len(unlisted := np.setdiff1d(found, colours)):
        raise DataError(f"it has the colour {colour_text(int(unlisted[0]))}, so add that to --mask-colors")
    channels = found.astype(">u4").view(np.uint8).reshape(-1, 4).astype(np.int32)
    distances = [np.square(channels - list(colour.to_bytes(4))).sum(axis=1) for colour in colours]
    classes = np.argmin(distances, axis=0).astype(np.min_scalar_type(len(colours) - 1))
    return np.repeat(classes[positions], np.diff(starts, append=len(packed))).reshape(pixels.shape[:-1])


def _pack(pixels: Array) -> Array:
    rgba = np.full((*pixels.shape[:-1], 4), 255, np.uint8)
    rgba[..., :3] = pixels[..., :3] if pixels.shape[-1] > 2 else pixels[..., :1]
    if pixels.shape[-1] in (2, 4):
        rgba[..., 3] = pixels[..., -1]
    return rgba.view(">u4")[..., 0].astype(np.uint32)
