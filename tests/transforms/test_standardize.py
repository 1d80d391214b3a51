"""`Standardize` before a crop, against numpy on the whole sample."""

import pickle

import numpy as np
import pytest
from samples import assert_same, lower_limit, write

import chunkstore
from chunkstore import Field, Loader
from chunkstore.storage import ChunkReader
from chunkstore.transforms import CenterCrop, ChannelsFirst, Clip, Normalize, RandomCrop, RandomFlip, Standardize

RNG = np.random.default_rng(0)
SCANS = [
    RNG.normal([100 * number, -40], [30, 9 * number], (*shape, 2)) + np.arange(shape[0])[:, None, None, None]
    for number, shape in enumerate([(16, 44, 48), (12, 40, 50)], 1)
]
LARGE = RNG.integers(-99, 300, (40, 96, 96, 2), np.int16) + np.arange(40)[:, None, None, None]  # It is stored in tiles.


def dataset_of(path, dtype="int16", scans=SCANS):
    fields = {"image": Field(dtype, (None, None, None, 2), axes="ZYXC")}
    return chunkstore.open(write(path, [{"image": scan.astype(dtype)} for scan in scans], fields))


def standardized(image, percentiles=None):
    image = image.astype(float)
    image = image.clip(*np.percentile(image, percentiles, axis=(0, 1, 2))) if percentiles else image
    return (image - image.mean(axis=(0, 1, 2))) / image.std(axis=(0, 1, 2))


def middle(image):
    return image[tuple(slice(size // 2 - 2, size // 2 + 2) for size in image.shape[:3])]


@pytest.mark.parametrize("percentiles", [None, (10, 90)])
@pytest.mark.parametrize("dtype", ["int16", "float32", "float64"])
def test_a_crop_has_the_whole_samples_figures(tmp_path, dtype, percentiles):
    dataset = dataset_of(tmp_path / "store.h5", dtype)
    loader = Loader(dataset, 2, transforms=[Standardize(percentiles), CenterCrop((4, 4, 4))])
    expected = np.stack([middle(standardized(scan.astype(dtype), percentiles)) for scan in SCANS])
    for _ in range(2):
        (batch,) = loader
        assert batch["image"].dtype == np.float32
        np.testing.assert_allclose(batch["image"], expected, atol=1e-5)


@pytest.mark.parametrize(
    "first", [[], [Clip(0, 150)], [ChannelsFirst(), RandomFlip(), Normalize(3, 2)]], ids=["first", "clipped", "later"]
)
def test_later_crops_read_only_their_regions_even_where_they_pad(tmp_path, monkeypatch, first):
    dataset, sizes, spans = dataset_of(tmp_path / "store.h5", scans=[LARGE]), [], ChunkReader.spans

    def counted(self, starts, stops, check):
        sizes.append((stops - starts).sum())
        return spans(self, starts, stops, check)

    monkeypatch.setattr(ChunkReader, "spans", counted)
    loader = Loader(dataset, transforms=[*first, Standardize((1, 99)), RandomCrop((44, 4, 4), pad_if_needed=True)])
    list(loader)
    whole = sum(sizes)
    list(loader)
    assert sum(sizes) - whole < whole / 3


def test_one_standardize_tells_apart_what_comes_before_it(tmp_path):
    dataset, step, scan = dataset_of(tmp_path / "store.h5"), Standardize(), SCANS[1].astype(np.int16)
    for first, image in (([], scan), ([Clip(-30, 200)], scan.clip(-30, 200)), ([CenterCrop({"Z": 10})], scan[1:11])):
        np.testing.assert_allclose(dataset.with_transforms([*first, step])[1]["image"], standardized(image), atol=1e-5)


def test_the_results_do_not_depend_on_batches_or_on_what_is_remembered(tmp_path, monkeypatch):
    dataset, steps = dataset_of(tmp_path / "store.h5").repeat(3), [Standardize((1, 99)), RandomCrop((4, 8, 8))]
    (expected,) = Loader(dataset, 6, seed=0, transforms=steps)
    monkeypatch.setattr("chunkstore.transforms.standardize.READ_ONCE_BYTES", 0)
    for again in (steps, pickle.loads(pickle.dumps(steps)), [lambda sample, rng: sample, *steps]):
        assert_same(
            np.stack([each["image"] for each in Loader(dataset, None, seed=0, transforms=again)]), expected["image"]
        )


def test_tiles_and_regions_of_standardized_samples_have_the_whole_samples_figures(tmp_path):
    plain = dataset_of(tmp_path / "store.h5").subset([1])
    dataset = plain.with_transforms([ChannelsFirst(), Clip(-999, 230), Standardize()])
    expected = np.moveaxis(standardized(SCANS[1].astype(np.int16).clip(None, 230)), -1, 0)
    np.testing.assert_allclose(dataset.read(0, np.s_[2:4])["image"], expected[:, 2:4], atol=1e-5)
    tiles = dataset.tiles((16, 32, 32))
    assert not tiles[0]["image"][:, 12:].any()
    (whole,) = tiles.stitch(batch["image"] for batch in Loader(tiles, 4, fields=["image"]))
    np.testing.assert_allclose(whole, expected, atol=1e-5)
    each_alone = plain.tiles((4, 32, 32)).with_transforms([Standardize()])
    np.testing.assert_allclose(each_alone[0]["image"].mean(axis=(0, 1, 2)), 0, atol=1e-5)


def test_a_sample_too_large_for_one_read_is_measured_in_pieces(tmp_path, monkeypatch):
    dataset = dataset_of(tmp_path / "store.h5", scans=[LARGE])
    lower_limit(monkeypatch, 1 << 20)
    for name in ("READ_ONCE_BYTES", "PIECE_VALUES"):
        monkeypatch.setattr(f"chunkstore.transforms.standardize.{name}", 1 << 18)
    found = dataset.with_transforms([Standardize((10, 90)), CenterCrop((4, 4, 4))])[0]["image"]
    np.testing.assert_allclose(found, middle(standardized(LARGE, (10, 90))), atol=1e-5)


def test_small_differences_on_a_large_mean_survive():
    image = 1e9 + RNG.random((3, 4, 5, 2))
    np.testing.assert_allclose(Standardize()({"image": (image, "ZYXC")}, RNG)["image"], standardized(image), atol=1e-5)
