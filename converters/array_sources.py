"""Sources whose samples are arrays already: IDX files, and other stores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from chunkstore.core import DataError, Field, Indices, UsageError, cast, default_axes
from chunkstore.datasets import open_table, with_overrides
from chunkstore.fields import EncodedColumn
from chunkstore.io import Address, PathLike
from chunkstore.storage import open_store
from converters.classes import read_classes
from converters.idx import read_idx
from converters.options import Options

_FOR_FOLDERS = ("path_key", "group_rows", "categorical", "stack", "no_exif", "skip_bad")


@dataclass(frozen=True)
class ArraySource:
    length: int
    fields: dict[str, Field]
    read: Callable[[Sequence[str], Indices], dict[str, Any]]
    nbytes: int
    identity: object
    rows_per_chunk: int = 1
    encoded: dict[str, EncodedColumn] = field(default_factory=dict)
    skipped: Sequence[tuple[str, str]] = ()


def _stamp(path: Path | None) -> object:
    return path and (path.stat().st_size, path.stat().st_mtime_ns)


def idx_source(path: Path, options: Options) -> ArraySource:
    options.refuse([*_FOR_FOLDERS, "image", "mask", "keep_encoded"], "does not apply to an IDX file")
    images = read_idx(path)
    if images.ndim < 2:
        raise DataError(f"{path} holds labels; give the image file as SOURCE, and this one as --labels")
    arrays = {"image": images}
    fields = {"image": Field(images.dtype, images.shape[1:], "image", default_axes(images.shape[1:]))}
    label_path = None
    if options.labels not in (None, "none"):
        given = Path(str(options.labels)).expanduser()
        label_path = next((each for each in (path.parent / given, given) if each.exists()), given)
        labels = read_idx(label_path)
        if len(labels) != len(images) or labels.ndim > 2:
            raise DataError(f"{path} holds {len(images):,} images, but {label_path} has the shape {labels.shape}")
        arrays["label"], names = cast(labels, np.dtype(np.int64)), None
        if options.classes is not None:
            classes = next(iter(read_classes(options.classes, options.encoding).values()))
            values, where = np.unique(arrays["label"], return_inverse=True)
            arrays["label"], names = (
                np.array([classes.index(value, "label") for value in values.tolist()])[where],
                classes.names,
            )
        fields["label"] = Field("int64", labels.shape[1:], classes=names)
    elif options.classes is not None:
        raise UsageError("--classes needs --labels")

    def read(names: Sequence[str], rows: Indices) -> dict[str, Any]:
        return {name: arrays[name][rows].astype(fields[name].dtype) for name in names}

    return ArraySource(
        len(images),
        fields,
        read,
        images.nbytes,
        (_stamp(path), _stamp(label_path), options.classes and fields["label"]),
    )


def store_source(path: PathLike, options: Options) -> ArraySource:
    options.refuse([*_FOR_FOLDERS, "labels", "encoding", "classes"], "does not apply to a source that is a store")
    address = Address.of(path)
    table, origin = open_table(address, _chosen_arrays(address, options) if options.image else None)
    table = with_overrides(table, dict.fromkeys(options.image, "image") | dict.fromkeys(options.mask, "mask"), None)
    encoded = {name: column for name, column in table.columns.items() if isinstance(column, EncodedColumn)}
    if not encoded:
        options.refuse(["keep_encoded"], f"finds no encoded images in {table.name}")

    def read(names: Sequence[str], rows: Indices) -> dict[str, Any]:
        return table.of(names).read(rows, check=True)

    return ArraySource(
        table.length,
        table.fields,
        read,
        table.nbytes,
        (table.identity, None if origin.manifest else _stamp(address.path)),
        max(table.columns.values(), key=lambda column: column.nbytes).samples_per_chunk,
        encoded,
        origin.manifest.skipped if origin.manifest else (),
    )


def _chosen_arrays(address: Address, options: Options) -> dict[str, str]:
    """In another tool's store, --image and --mask name arrays. Every other array of the same length comes along."""
    chosen = {name: "/" + path.strip("/") for name, path in (options.image | options.mask).items()}
    length = open_table(address, chosen)[0].length
    with open_store(address) as store:
        if store.manifest is not None:
            raise UsageError(f"{store.name} has its fields already, so --image does not apply; see --rename")
        others = [node.path for node in store.backend.tree() if node.shape and node.shape[0] == length]
    return chosen | {path[1:]: path for path in others if path not in chosen.values() and path[1:] not in chosen}
