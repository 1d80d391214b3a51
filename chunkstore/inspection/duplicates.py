"""Finding the samples whose images are identical, from the pass that the statistics make."""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from chunkstore.core import Array, Field, Indices, LargeImage, as_bytes
from chunkstore.datasets import SPLIT_FIELD
from chunkstore.fields import Table

LABEL_NAMES = ("label", "labels", "class", "category")
READ_SAMPLES = 4096
SHOWN_SAMPLES = 8


class Duplicates:
    """Keeps a 16-byte hash of each image's pixels, so two files that decode alike count as identical."""

    def __init__(self, table: Table) -> None:
        self._table = table
        images = [name for name, field in table.fields.items() if field.role == "image"]
        if not images:  # Another tool's store has no roles, so take its largest stack of images.
            sizes = {name: column.nbytes for name, column in table.columns.items() if _may_be_image(column.field)}
            images = sorted(sizes, key=sizes.__getitem__)[-1:]
        self._places = {name: at for at, name in enumerate(images)}
        self._hashes = np.zeros((table.length, len(images)), "V16")
        self._seen: set[str] = set()

    def observe(self, name: str, indices: Indices, images: Any) -> None:
        if name in self._places:
            self._hashes[indices, self._places[name]] = list(map(_hash, images))
            self._seen.add(name)

    def summarize(self) -> dict[str, Any] | None:
        """Describe the groups of samples whose images are all identical. None unless every image field was hashed."""
        if not self._places or self._seen != self._places.keys():
            return None
        keys = self._hashes.view(f"V{16 * len(self._places)}").ravel()
        _, firsts, groups, sizes = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
        samples = np.flatnonzero(sizes[groups] > 1)
        firsts = firsts[groups[samples]]  # A group is identified by its first sample.
        fields = self._table.fields
        labels = [
            name
            for name, field in fields.items()
            if field.role != "mask" and name != SPLIT_FIELD and (field.classes or name.lower() in LABEL_NAMES)
        ]
        return self._describe(samples, firsts) | {
            "across_splits": self._find_conflicts(SPLIT_FIELD, samples, firsts) if SPLIT_FIELD in fields else None,
            "different_labels": {
                name: found for name in labels if (found := self._find_conflicts(name, samples, firsts))
            },
        }

    def _read_values(self, name: str, samples: Indices) -> Iterator[Any]:
        for start in range(0, len(samples), READ_SAMPLES):
            yield from self._table.of([name]).read(samples[start : start + READ_SAMPLES])[name]

    def _find_conflicts(self, name: str, samples: Indices, firsts: Indices) -> dict[str, Any] | None:
        field, marks = self._table.fields[name], f"{name}.valid"
        is_set = field.classes is not None and field.shape == (None,)  # The order of several classes says nothing.
        if marks in self._table.fields and not self._table.fields[marks].shape:  # A missing label contradicts none.
            known = np.array(list(self._read_values(marks, samples)), bool)
            samples, firsts = samples[known], firsts[known]
        missing = (None, field.nodata) if field.classes is None else (-1,)
        seen, mixed = dict[int, str](), set[int]()
        for first, value in zip(firsts.tolist(), self._read_values(name, samples), strict=True):
            plain = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
            key = repr(sorted(plain) if is_set else plain)
            is_missing = plain != plain or plain in missing
            if not is_missing and seen.setdefault(first, key) != key:
                mixed.add(first)
        among = np.isin(firsts, list(mixed))
        return self._describe(samples[among], firsts[among]) if mixed else None

    def _describe(self, samples: Indices, firsts: Indices) -> dict[str, Any]:
        example = samples[firsts == firsts[:1]][:SHOWN_SAMPLES]
        has_paths = "path" in self._table.fields and self._table.fields["path"].dtype == "text"
        return {
            "samples": len(samples),
            "groups": len(np.unique(firsts)),
            "example": example.tolist(),
            "paths": list(self._read_values("path", example)) if has_paths else None,
        }


def _may_be_image(field: Field) -> bool:
    return len(field.shape) > 1 and field.role is None


def _hash(image: Array | LargeImage) -> bytes:
    digest = hashlib.sha256(repr(image.shape).encode())
    for part in map(image.read, image.regions()) if isinstance(image, LargeImage) else [image]:
        digest.update(as_bytes(np.ascontiguousarray(part)).data)
    return digest.digest()[:16]
