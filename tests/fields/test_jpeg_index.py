"""The JPEG index is stored, appended, copied and checked like any array, and spares a crop most of its file."""

import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from damaging import flip, stored_ranges
from PIL import Image
from samples import assert_same, plainly

import chunkstore
from benchmarks.server import FileServer
from chunkstore import DamageError, Loader
from chunkstore.transforms import CenterCrop, ChannelsFirst, Normalize, RandomResizedCrop, Resize
from converters import convert


def save_photographs(folder, count, size=(240, 320)):
    folder.mkdir(exist_ok=True)
    for number in range(count):
        pixels = np.random.default_rng(number).integers(100, 160, (*size, 3), np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.jpg", quality=90, progressive=number == 1)
    return [np.asarray(Image.open(folder / f"{number}.jpg")) for number in range(count)]


def index_sizes(path):
    return np.diff(plainly(path)["image/index_offsets"][:])


def centres(path, **options):
    return list(next(iter(Loader(chunkstore.open(path, **options), 99, transforms=[CenterCrop(40)])))["image"])


def test_files_stay_as_they_are_and_crops_are_pillows_through_appends_and_copies(source, store_path, tmp_path, cli):
    expected = [each[100:140, 140:180] for each in save_photographs(source, 3)] * 2
    convert(source, store_path, keep_encoded=True)
    convert(source, store_path, keep_encoded=True, append=True)
    files = b"".join(path.read_bytes() for path in sorted(source.iterdir()))
    assert plainly(store_path)["image/data"][:].tobytes() == files * 2
    assert (index_sizes(store_path) > 0).tolist() == [True, False, True] * 2
    chunkstore.open(store_path).save(tmp_path / "saved.h5")
    convert(store_path, tmp_path / "converted.zarr", keep_encoded=True)
    for path in (store_path, tmp_path / "saved.h5", tmp_path / "converted.zarr"):
        assert_same(index_sizes(path), index_sizes(store_path))
        assert_same(centres(path), expected)
        assert cli("verify", path).status == 0
    assert_same(centres(store_path, preload=True), expected)


def test_workers_write_the_same_index(source, tmp_path):
    save_photographs(source, 3)
    convert(source, tmp_path / "local.zarr", keep_encoded=True)
    with ThreadPoolExecutor(2) as pool:
        convert(source, tmp_path / "spread.zarr", keep_encoded=True, executor=pool)
    assert_same(*(plainly(tmp_path / name)["image/index"][:] for name in ("local.zarr", "spread.zarr")))


def test_a_flipped_bit_in_the_index_is_damage(source, store_path, cli):
    save_photographs(source, 1)
    convert(source, store_path, keep_encoded=True)
    file, start, _ = stored_ranges(store_path, "image/index")[0]
    flip(file, start + 900)
    with pytest.raises(DamageError, match="'image' is damaged at sample 0"):
        next(iter(Loader(store_path, verify=False)))
    result = cli("verify", store_path)
    assert result.status == 1 and "field 'image', sample 0" in result.out


@pytest.mark.one_backend
def test_a_remote_crop_fetches_little_more_than_its_rows(source, store_path, tmp_path):
    pytest.importorskip("obstore")
    (whole,) = save_photographs(source, 1, (3000, 4000))
    convert(source, store_path, keep_encoded=True)
    with FileServer(tmp_path).running() as server:
        dataset = chunkstore.open(f"{server.url}/{store_path.name}", fields=["image"])
        dataset.read(0, np.s_[:1, :1])  # With this come the lists of chunks.
        server.sent.clear()
        assert_same(dataset.read(0, np.s_[1500:1800, 77:377])["image"], whole[1500:1800, 77:377])
        assert sum(size for _, size in server.sent) < 0.16 * (source / "0.jpg").stat().st_size  # Its rows are a tenth.


def test_recipes_on_real_photographs_equal_those_on_their_decoded_pixels(shared, tmp_path):
    convert(shared / "coco/images", tmp_path / "kept.h5", keep_encoded=True)
    convert(shared / "coco/images", tmp_path / "decoded.h5")
    sizes = index_sizes(tmp_path / "kept.h5")
    assert sizes.all() and (sizes + 8 <= np.diff(plainly(tmp_path / "kept.h5")["image/offsets"][:]) / 10).all()
    for first in ([RandomResizedCrop(224)], [Resize(256), CenterCrop(224)]):
        steps = [*first, ChannelsFirst(), Normalize(0.5, 0.2, scale=1 / 255)]
        assert_same(*(list(Loader(tmp_path / name, 9, transforms=steps, seed=0)) for name in ("kept.h5", "decoded.h5")))


@pytest.mark.parametrize("suffix", [".h5", ".zarr"])
def test_the_first_stores_of_version_3_open_whole_and_take_appends(tmp_path, cli, suffix):
    with tarfile.open(Path(__file__).parents[1] / "fixtures/version-3.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    path, files = tmp_path / f"indexed{suffix}", sorted((tmp_path / "photographs").iterdir())
    assert index_sizes(path).all()
    convert(tmp_path / "photographs", path, keep_encoded=True, append=True)
    assert_same(centres(path), [np.asarray(Image.open(file))[44:84, 60:100] for file in files] * 2)
    assert cli("verify", path).status == 0
