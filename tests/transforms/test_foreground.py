"""Crops that are centred on a mask's classes."""

import pickle

import numpy as np
import pytest
from samples import assert_same, write

import chunkstore
from chunkstore import ChunkstoreError, Field, Loader
from chunkstore.transforms import RandomCrop, RandomFlip


def dataset_of(path, mask, axes="ZYX", nodata=None):
    """Each voxel of its image holds its own number."""
    shape = [size for size, axis in zip(mask.shape, axes, strict=True) if axis in "TZYX"]
    image = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    fields = {
        "image": Field("int32", image.shape, axes=axes.strip("NC")),
        "mask": Field(mask.dtype, mask.shape, axes=axes, nodata=nodata),
    }
    return chunkstore.open(write(path, [{"image": image, "mask": mask}], fields))


def centres(dataset, count, **options):
    crop = RandomCrop(dict.fromkeys(dataset.fields["image"].axes, 1), foreground=1, **options)
    return np.concatenate([batch["image"].ravel() for batch in Loader(dataset.repeat(count), 500, transforms=[crop])])


def test_a_small_lesion_is_drawn_as_often_as_a_large_organ_and_every_voxel_can_be(tmp_path):
    mask = np.zeros((20, 50, 70), np.uint8)
    mask[2:, 10:, 30:], mask[:2] = 1, 255
    mask[15:17, 31:33, 63:65], mask[-1, -1, -1] = 2, 7
    drawn = centres(dataset_of(tmp_path / "store.h5", mask), 3000, ignore=255)
    values, counts = np.unique(mask.ravel()[drawn], return_counts=True)
    assert values.tolist() == [1, 2, 7] and (abs(counts - 1000) < 90).all()
    assert set(drawn[mask.ravel()[drawn] == 2]) == set(np.flatnonzero(mask == 2))


def test_the_voxels_of_a_class_are_drawn_evenly_and_from_no_fixed_few(tmp_path):
    mask = np.zeros((150, 140), np.int16)
    mask[100:, 90:] = -3  # It lies in four of the blocks that are counted.
    drawn = centres(dataset_of(tmp_path / "store.h5", mask, "YX"), 2500)
    assert (mask.ravel()[drawn] == -3).all()
    assert abs(len(set(drawn)) - 2500 * (1 - 1 / np.e)) < 75  # What as many even draws as voxels reach.


@pytest.mark.parametrize("axes", ["NYX", "YXC"])
def test_each_plane_of_a_mask_is_a_class(tmp_path, axes):
    planes = np.zeros((3, 9, 9), bool)
    planes[0, :6], planes[2, 8, 8] = True, True
    dataset = dataset_of(tmp_path / "store.h5", planes if axes == "NYX" else np.moveaxis(planes, 0, 2), axes)
    assert 0.4 < np.mean(centres(dataset, 400) == 80) < 0.6


def test_a_soft_mask_is_one_class_and_gaps_are_none(tmp_path):
    mask = np.float32([[0, np.nan, -9.5, 0.2, 0.9, 1, 2]])
    drawn = centres(dataset_of(tmp_path / "store.h5", mask, "YX", nodata=-9.5), 600)
    assert set(drawn) == {3, 4, 5, 6} and 0.42 < np.mean(drawn == 6) < 0.58


def test_the_draws_do_not_depend_on_batches_workers_or_how_the_mask_is_read(tmp_path, monkeypatch):
    mask = np.random.default_rng(0).integers(0, 4, (40, 33, 20), np.uint8)
    dataset, crop = (
        dataset_of(tmp_path / "store.h5", mask).repeat(24),
        RandomCrop((2, 3, 3), foreground=0.7, ignore=[3]),
    )

    def patches(size, *steps, **options):
        return np.concatenate([batch["image"] for batch in Loader(dataset, size, seed=1, transforms=steps, **options)])

    expected = patches(24, crop, num_workers=0)
    monkeypatch.setattr("chunkstore.transforms.engine.foreground.SLAB_VOXELS", 5000)
    assert_same(patches(5, pickle.loads(pickle.dumps(crop)), num_workers=3), expected)
    assert_same(patches(3, lambda sample, rng: sample, crop), expected)


def test_the_foreground_is_found_where_earlier_geometry_has_put_it(tmp_path):
    mask = np.zeros((9, 9), np.uint8)
    mask[2, 1] = 1
    steps = [RandomFlip(vertical=True), RandomCrop(1, foreground=1)]
    (batch,) = Loader(dataset_of(tmp_path / "store.h5", mask, "YX").repeat(16), 16, transforms=steps)
    assert batch["mask"].all() and (batch["image"] == 19).all()


@pytest.mark.parametrize("ignore", ["255", 0.5, [[1]]])
def test_ignore_takes_integers(ignore):
    with pytest.raises(ChunkstoreError, match="ignore"):
        RandomCrop(4, foreground=1, ignore=ignore)


def test_padding_by_axis_lets_a_crop_be_centred_on_a_corner():
    mask = np.zeros((6, 8, 8), np.uint8)
    mask[0, -1, 0] = 1
    crop = RandomCrop((5, 3, 3), padding={"Z": 2, "Y": 1, "X": 1}, foreground=1)
    assert crop({"image": (mask, "ZYX"), "mask": (mask, "ZYX")}, np.random.default_rng(0))["mask"][2, 1, 1]
    for size, padding in ((4, {"Z": 1}), ({"Z": 4}, 1), (4, {"Y": -1}), (4, {"Y": (1, 2)}), (4, (1, 2, 3))):
        with pytest.raises(ChunkstoreError, match="padding"):
            RandomCrop(size, padding=padding)
