"""Making small inputs, and reading stores without chunkstore."""

import functools
import hashlib
import importlib
import json
from pathlib import Path

import h5py
import hdf5plugin  # noqa: F401
import numpy as np
import png
import zarr

import chunkstore
from chunkstore import Field
from chunkstore.storage.chunks import DirectChunks
from chunkstore.transforms import CenterCrop

COMPRESSIONS = ["none", "gzip", "zstd", "lz4"]

EVERY_KIND = {
    "image": Field("uint16", (None, None, 3)),
    "fixed": Field("float32", (5, 7), role="other"),
    "label": Field("int64", classes=["cat", "dog", "猫"]),
    "boxes": Field("float64", (None, 4)),
    "name": Field("text"),
    "notes": Field("json"),
}


def every_kind(number):
    """Plain arithmetic, so that it never changes with numpy's generators."""
    height, width = 20 + number % 7, 30 + number % 5
    return {
        "image": ((np.arange(height * width * 3) ** 2 + number * 977) % 65536)
        .astype("uint16")
        .reshape(height, width, 3),
        "fixed": np.arange(35, dtype="float32").reshape(5, 7) / 4 + number,
        "label": np.int64(number % 3),
        "boxes": np.arange(number % 3 * 4, dtype="float64").reshape(-1, 4) + number,
        "name": "é猫" * (number % 4),
        "notes": {"n": number, "tags": [None, True, 0.5]} if number % 2 else None,
    }


def large_volume(number):
    """Plain arithmetic, as above."""
    z, y, x = np.ogrid[: 40 + number, : 130 - number, :140]
    return {"image": (z * 1000 + y // 8 * 20 + x // 8 + number).astype("uint16"), "label": np.int64(number)}


def write(path, samples, fields=None, **options):
    with chunkstore.Writer(path, fields, **options) as writer:
        writer.extend(samples)
    return path


def write_every_kind(path, numbers, **options):
    return write(path, map(every_kind, numbers), EVERY_KIND, **options)


def numbered(path, count, **options):
    """Each sample's id is its index, and fills its image."""
    ids = np.arange(count)
    return write(
        path, {"id": ids, "image": np.broadcast_to(ids[:, None, None], (count, 6, 8)).astype("uint16")}, **options
    )


def ids_of(batches):
    return [int(each) for batch in batches for each in batch["id"]]


def read_all(path, **options):
    with chunkstore.open(path, **options) as dataset:
        return dataset.__getitems__(range(len(dataset)))


def assert_same(found, expected):
    """Equal in structure, dtype and every bit."""
    if isinstance(expected, np.ndarray | np.generic):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        assert found.tobytes() == expected.tobytes()
    elif isinstance(expected, dict):
        assert found.keys() == expected.keys()
        for key in expected:
            assert_same(found[key], expected[key])
    elif isinstance(expected, list):
        assert len(found) == len(expected)
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        assert (type(found), found) == (type(expected), expected)


def native(values):
    return np.asarray(values).astype(values.dtype.newbyteorder("="))


def is_direct(dataset):
    return all(isinstance(column.data.chunks, DirectChunks) for column in dataset._view.table.columns.values())


def assert_reads_as(path, array, expected, direct=None):
    expected, indices = native(expected), np.random.default_rng(0).integers(len(expected), size=9)
    with chunkstore.open(path, fields={"x": array}) as dataset:
        assert_same(dataset[:]["x"], expected)
        assert_same(dataset[indices]["x"], expected[indices])
        assert direct is None or is_direct(dataset) == direct
    with chunkstore.open(path, fields={"x": array}, preload=True) as dataset:
        assert_same(dataset[:]["x"], expected)
    if expected.ndim == 3:
        with chunkstore.open(path, fields={"image": array}) as dataset:
            top, left = (round((size - 1) / 2) for size in expected.shape[1:])
            assert_same(
                dataset.with_transforms([CenterCrop(1)])[-1]["image"], expected[-1, top : top + 1, left : left + 1]
            )


def plainly(path, mode="r"):
    return zarr.open(path, mode=mode) if path.is_dir() else h5py.File(path, mode)


@functools.cache
def modules_with_limit():
    """All are imported before the limit is lowered, since one that was imported later would keep the low one."""
    root = Path(chunkstore.__file__).parents[1]
    files = [file for package in ("chunkstore", "converters") for file in (root / package).rglob("*.py")]
    files = [file.relative_to(root).with_suffix("") for file in files if b"MAX_SAMPLE_BYTES" in file.read_bytes()]
    return [importlib.import_module(".".join(file.parts).removesuffix(".__init__")) for file in files]


def lower_limit(monkeypatch, size):
    """Lower the limit for one read."""
    for module in modules_with_limit():
        monkeypatch.setattr(module, "MAX_SAMPLE_BYTES", size)


def manifest_of(path):
    if path.is_dir():
        return json.loads(plainly(path).attrs["chunkstore"])
    with plainly(path) as root:
        return json.loads(root.attrs["chunkstore"])


def untiled(tiles, shape):
    tile = tiles.shape[1:]
    counts = -(-shape // tile)
    padded = np.zeros(counts * tile, tiles.dtype)
    for at, values in zip(np.ndindex(*counts), tiles, strict=True):
        padded[tuple(slice(step * side, (step + 1) * side) for step, side in zip(at, tile, strict=True))] = values
    return padded[tuple(map(slice, shape))]


def plain_samples(path):
    """Every sample, through h5py or zarr-python alone."""
    root = plainly(path)
    manifest = json.loads(root.attrs["chunkstore"])
    columns = {}
    for field in manifest["fields"]:
        node = root[field["path"].lstrip("/")]
        if hasattr(node, "shape"):
            columns[field["name"]] = list(node[: manifest["length"]])
            continue
        first, shaped = ("tiles", untiled) if "tile" in field else ("data", np.reshape)
        data, offsets, shapes = (node[name][...] for name in (first, "offsets", "shapes"))
        values = [shaped(data[offsets[i] : offsets[i + 1]], shapes[i]) for i in range(manifest["length"])]
        decode = {"text": lambda v: v.tobytes().decode(), "json": lambda v: json.loads(v.tobytes())}.get(field["dtype"])
        columns[field["name"]] = list(map(decode, values)) if decode else values
    if not path.is_dir():
        root.close()
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def files_of(path):
    paths = sorted(each for each in path.rglob("*") if each.is_file()) if path.is_dir() else [path]
    return {each: hashlib.sha256(each.read_bytes()).hexdigest() for each in paths}


def save_png(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    channels = 1 if pixels.ndim == 2 else pixels.shape[2]
    writer = png.Writer(
        *pixels.shape[1::-1], greyscale=channels < 3, alpha=channels in (2, 4), bitdepth=8 * pixels.itemsize
    )
    with path.open("wb") as file:
        writer.write(file, pixels.reshape(len(pixels), -1).tolist())


def save_images(folder, names):
    """Each image is filled with its position among the names."""
    for number, name in enumerate(names):
        save_png(folder / name, np.full((4, 6), number, np.uint8))


def save_json(path, document):
    path.write_text(json.dumps(document), encoding="utf-8")


def column(path, name):
    values = [sample[name] for sample in read_all(path)]
    return [value.tolist() if isinstance(value, np.ndarray | np.generic) else value for value in values]


def image_numbers(path):
    return [int(sample["image"].flat[0]) for sample in read_all(path)]
