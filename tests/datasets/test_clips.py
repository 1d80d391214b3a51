"""Cutting along time."""

import numpy as np
import pytest
from samples import assert_same, write

import chunkstore
from chunkstore import ChunkstoreError, Field, Loader
from chunkstore.transforms import CenterCrop, RandomApply, RandomCrop


@pytest.fixture
def clips(tmp_path):
    """Each value of a clip tells its frame, as does each of its `action` labels."""
    samples = [
        {
            "image": np.arange(frames * 6 * 8, dtype=np.int16).reshape(frames, 6, 8),
            "mask": np.arange(6 * 8, dtype=np.uint8).reshape(6, 8),
            "action": np.arange(frames),
        }
        for frames in (10, 7)
    ]
    fields = {
        "image": Field("int16", (None, 6, 8), axes="TYX"),
        "mask": Field("uint8", (6, 8)),
        "action": Field("int64", (None,), axes="T"),
    }
    return chunkstore.open(write(tmp_path / "clips.h5", samples, fields))


def test_a_crop_in_time_cuts_images_and_the_labels_of_frames_alike(clips):
    (batch,) = Loader(clips.repeat(40), 80, transforms=[RandomCrop({"X": 5, "T": 4})])
    assert batch["image"].shape == (80, 4, 6, 5) and set(batch["action"][:, 0]) == set(range(7))
    np.testing.assert_array_equal(batch["image"], batch["action"][..., None, None] * 48 + batch["mask"][:, None])
    assert_same(clips.with_transforms([CenterCrop({"T": 3})])[1]["image"], clips[1]["image"][2:5])
    with pytest.raises(ChunkstoreError, match="value for each frame"):
        clips.with_transforms([CenterCrop({"T": 9})])[1]
    (batch,) = Loader(clips, 2, fields=["image"], transforms=[CenterCrop({"T": 9}, fill=-1)])
    assert (batch["image"][1, [0, 8]] == -1).all()


def test_regions_and_tiles_are_cut_in_time(clips):
    part, whole = clips.read(0, {"T": slice(2, 6), "X": slice(-3, None)}), clips[0]
    assert_same(part, {"image": whole["image"][2:6, :, -3:], "mask": whole["mask"][:, -3:], "action": np.arange(2, 6)})
    assert_same(clips.read(0, np.s_[:2])["image"], whole["image"][:, :2])
    tiles = clips.tiles({"T": 4})
    (batch,) = Loader(tiles, 7, fields=["action", "tile.start"])
    assert batch["tile.start"].ravel().tolist() == [0, 2, 4, 6, 0, 2, 3]
    assert_same(batch["action"], batch["tile.start"] + np.arange(4))
    for found, clip in zip(tiles.stitch(each["image"] for each in Loader(tiles, 3)), clips, strict=True):
        np.testing.assert_allclose(found, clip["image"], rtol=1e-6)


def test_a_window_of_time_is_centred_on_the_foreground():
    mask = np.zeros((12, 5, 6), np.uint8)
    mask[7, 2, 3] = 1
    crop, sample = RandomCrop({"T": 3}, foreground=1), {"image": (mask, "TYX"), "mask": (mask, "TYX")}
    assert_same(crop(sample, np.random.default_rng(0))["mask"], mask[6:9])


@pytest.mark.parametrize(
    ("image", "mask", "message"),
    [("ZYX", "ZYX", "needs an image with a T axis"), ("TYX", "ZYX", "would not follow"), ("TYX", "YTX", "differ")],
)
def test_fields_that_could_not_be_cut_together_in_time_are_refused(image, mask, message):
    sample = {"image": (np.zeros((6, 5, 5)), image), "mask": (np.zeros((5, 5, 5) if "T" in mask else (6, 5, 5)), mask)}
    with pytest.raises(ChunkstoreError, match=message):
        RandomCrop({"T": 3})(sample, np.random.default_rng(0))


def test_clips_that_a_crop_skips_keep_all_their_labels(clips):
    (batch,) = Loader(clips.repeat(8), 16, transforms=[RandomApply([RandomCrop({"T": 4})])], ragged="list")
    assert set(map(len, batch["action"])) == {4, 7, 10}
    for image, action in zip(batch["image"], batch["action"], strict=True):
        np.testing.assert_array_equal(image[:, 0, 0], action * 48)
