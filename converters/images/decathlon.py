"""The scans of the Medical Segmentation Decathlon, whose fourth axis holds modalities where NIfTI means time."""

import posixpath
from collections.abc import Sequence

from chunkstore.formats import NIFTI_SUFFIXES
from converters.images.image_header import Header
from converters.inputs import Entry, suffix_of
from converters.labels import read_json


def has_modalities(first: Entry, headers: Sequence[Header | None], encoding: str | None) -> bool:
    """Whether a nearby dataset.json lists as many modalities as each scan has time points."""
    times = {header.shape[0] if header.axes == "TZYX" else None for header in headers if header}
    if suffix_of(first.name) not in NIFTI_SUFFIXES or len(times) != 1 or None in times:
        return False
    folder = posixpath.dirname(first.name)
    found = (first.tree.find(posixpath.normpath(posixpath.join(folder, up, "dataset.json"))) for up in ("..", "."))
    file = next((each for each in found if isinstance(each, Entry)), None)
    document = read_json(file, encoding) if file else None
    names = document.get("modality") or document.get("channel_names") if isinstance(document, dict) else None
    return isinstance(names, dict | list) and len(names) in times
