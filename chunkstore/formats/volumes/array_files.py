"""One array of a file that holds several: HDF5, netCDF-4, MATLAB, .npz or Zarr."""

import io
import math
import zipfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import IO, Any

import numpy as np

from chunkstore.core import (
    MEANINGS,
    Array,
    DataError,
    Field,
    Indices,
    Region,
    Shape,
    default_axes,
    is_numeric,
    itemize,
    metadata_of,
    unpacking_of,
    with_packing,
)
from chunkstore.formats.decoder import MOST_COLOURS, RegionDecoder, may_end_in_channels
from chunkstore.formats.npy import NpyDecoder
from chunkstore.formats.volumes.extra import import_extra
from chunkstore.io import Address
from chunkstore.pixels import ImageSource, LazyImages, Pieces, read_region
from chunkstore.storage import ArrayReader, open_store, row_pieces
from chunkstore.storage.codecs import hdf5_plugins

ARRAY_FILE_SUFFIXES = frozenset({".h5", ".hdf5", ".hdf", ".nc", ".nc4", ".nxs", ".mat", ".npz", ".zarr"})


def _missing_array_error(name: str, names: Iterable[str]) -> DataError:
    return DataError(f"it has no array {name!r}, but has {itemize(map(repr, names), 10) or 'none'}")


class _WholeArray(ImageSource):
    """An array as a single image, from a reader whose only row it is."""

    def __init__(self, reader: ArrayReader) -> None:
        self._reader, self.shapes, self.dtype = reader, np.array([reader.grid.shape[1:]]), reader.grid.dtype

    def fetch(self, numbers: Indices, low: Indices, high: Indices) -> Iterator[Pieces]:
        return row_pieces(self._reader, numbers, low, high)


class ArrayFileDecoder(RegionDecoder):
    _read: Callable[[Region], Any]

    def __init__(self, name: str, holder: IO[bytes] | str, indices: bool, unpack: bool = True) -> None:
        """`holder` is a file, or the path of a Zarr folder."""
        self._name, self._attributes = name.strip("/"), dict[str, Any]()
        shape, dtype = self._open_zarr(holder) if isinstance(holder, str) else self._open(holder)
        if not is_numeric(dtype):
            raise DataError(f"it holds {dtype}, not numbers")
        self._stored = field = with_packing(Field(dtype), self._attributes)
        self._unpacking = unpacking_of(field, self._attributes) if unpack else None
        if self._unpacking:
            field, self.is_unpacked = self._unpacking.field, self._unpacking.rescales
        self.shape, self.dtype, self.axes = shape, np.dtype(field.dtype), default_axes(shape)
        self.nodata, self.packing = field.nodata, metadata_of(field).packing
        if len(shape) == 3 and min(shape[0], shape[2]) > MOST_COLOURS:
            self.axes, self.axes_in_doubt = "ZYX", may_end_in_channels(shape)

    def _open(self, file: IO[bytes]) -> tuple[Shape, np.dtype[Any]]:
        start = file.read(128)
        file.seek(0)
        if start.startswith(b"PK"):
            return self._open_npz(file)
        if start[124:] in (b"\0\1IM", b"\1\0MI"):
            return self._open_mat(file)
        return self._open_hdf5(file)

    def _open_zarr(self, path: str) -> tuple[Shape, np.dtype[Any]]:
        with open_store(Address.of(path)) as store:
            node = store.backend.node(f"/{self._name}")
            if node and node.fault:
                raise DataError(f"it cannot be read: {node.fault}")
            if node is None or node.shape is None or node.dtype is None:
                raise _missing_array_error(self._name, (each.path[1:] for each in store.backend.tree() if each.shape))
            reader = store.whole_reader(node, is_watched=False)
        self._read, self._attributes = partial(read_region, LazyImages.of(_WholeArray(reader)), 0), node.attributes
        return node.shape, node.dtype

    def _open_npz(self, file: IO[bytes]) -> tuple[Shape, np.dtype[Any]]:
        archive = zipfile.ZipFile(file)
        members = {each.filename.removesuffix(".npy"): each for each in archive.infolist()}
        if self._name not in members:
            raise _missing_array_error(self._name, members)
        array = NpyDecoder(archive.open(members[self._name]), False)
        if math.prod(array.shape) * array.dtype.itemsize > members[self._name].file_size:
            raise DataError("its header claims more than the file holds")
        self._read = array.read
        return array.shape, array.dtype

    def _open_mat(self, file: IO[bytes]) -> tuple[Shape, np.dtype[Any]]:
        """Open a MATLAB file from before version 7.3. A struct's field is named as in `struct/field`."""
        matlab, (variable, *fields) = import_extra("scipy.io", "a MATLAB file"), self._name.split("/")
        if variable not in (names := [name for name, _, _ in matlab.whosmat(file)]):
            raise _missing_array_error(variable, names)

        def load(in_own_class: bool) -> Any:
            value = matlab.loadmat(file, variable_names=[variable], mat_dtype=in_own_class)[variable]
            for field in fields:
                if field not in (value.dtype.names or ()) or value.size != 1:
                    raise _missing_array_error(field, value.dtype.names or ())
                value = value[field].item()
            return value

        # MATLAB packs whole doubles into smaller types. scipy can undo that, but then drops imaginary parts.
        array = load(False)
        array = array if array.dtype.kind == "c" else load(True)
        if not isinstance(array, np.ndarray):
            raise DataError("it is a sparse matrix; save it as a full one")
        self._read = array.__getitem__
        return array.shape, array.dtype

    def _open_hdf5(self, file: IO[bytes]) -> tuple[Shape, np.dtype[Any]]:
        import h5py

        hdf5_plugins()
        with h5py.File(file, "r") as root:
            parts = self._name.split("/")
            paths = ("/".join(parts[: depth + 1]) for depth in range(len(parts)))
            is_linked = any(isinstance(root.get(path, getlink=True), h5py.ExternalLink) for path in paths)
            if not is_linked and not isinstance(array := root.get(self._name), h5py.Dataset):
                names = list[str]()
                root.visititems(lambda name, each: names.append(name) if isinstance(each, h5py.Dataset) else None)
                raise _missing_array_error(self._name, names)
            if is_linked or array.is_virtual or array.external:
                raise DataError("its values lie in other files; name those, or save it whole")
            if array.chunks is None and array.nbytes > file.seek(0, io.SEEK_END):
                raise DataError("its header claims more than the file holds")
            self._attributes = {name: array.attrs[name] for name in MEANINGS if name in array.attrs}
            matlab_class = array.attrs.get("MATLAB_class")  # MATLAB writes the axes in reverse.
            shape, dtype = array.shape or (), np.dtype(bool) if matlab_class == b"logical" else array.dtype

        def read(region: Region) -> Any:
            with h5py.File(file, "r") as root:
                return root[self._name][region[::-1]].T if matlab_class else root[self._name][region]

        self._read = read
        return shape[::-1] if matlab_class else shape, dtype

    def read(self, region: Region) -> Array:
        values = np.asarray(self._read(region), self._stored.dtype)
        return self._unpacking.apply(values) if self._unpacking and self._unpacking.changes_values else values
