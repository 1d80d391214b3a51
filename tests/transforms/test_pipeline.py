"""Functions among the built-ins, views, and what is refused on the way."""

import pickle

import h5py
import numpy as np
import pytest
from samples import assert_same, numbered, write

import chunkstore
from chunkstore import ChunkstoreError, DamageError, Field, Loader
from chunkstore.transforms import CenterCrop, ChannelsFirst, Normalize, RandomCrop, RandomFlip, Resize, Views

IMAGES = np.random.default_rng(0).integers(0, 4096, (6, 20, 24, 3), np.uint16)


def test_views_are_independent_and_later_transforms_act_on_each(store_path):
    write(store_path, {"image": IMAGES, "mask": IMAGES[..., 0], "label": np.arange(6)})
    steps = [
        Views(3, [RandomCrop(8), lambda sample, rng: sample | {"draw": rng.random()}]),
        RandomFlip(),
        ChannelsFirst(),
    ]
    (batch,) = Loader(store_path, 6, seed=0, transforms=steps)
    assert {name: value.shape for name, value in batch.items()} == {
        "image": (6, 3, 3, 8, 8),
        "mask": (6, 3, 8, 8),
        "label": (6,),
        "draw": (6, 3),
    }
    assert_same(batch["image"][:, :, 0], batch["mask"])
    assert len(set(batch["draw"].ravel())) == len({each.tobytes() for each in batch["mask"].reshape(18, -1)}) == 18
    for image, views in zip(IMAGES, batch["mask"], strict=True):
        windows = np.lib.stride_tricks.sliding_window_view(image[..., 0], (8, 8))
        assert all(any((windows == each).all(axis=(2, 3)).any() for each in (view, view[:, ::-1])) for view in views)
    assert_same(
        np.concatenate([each["image"] for each in Loader(store_path, 4, seed=0, transforms=steps)]), batch["image"]
    )


def test_the_loaders_fill_pads_images_and_leaves_the_rest(tmp_path):
    fields = {"image": Field("uint8", (None, 2)), "mask": Field("uint8", (None, 2)), "boxes": Field("f4", (None, 4))}
    samples = [{"image": np.ones((n, 2)), "mask": np.ones((n, 2)), "boxes": np.ones((n, 4))} for n in (1, 2)]
    path = write(tmp_path / "store.h5", samples, fields)
    for fill, expected in ((9, [9, 9, 0]), ({"mask": 255}, [0, 255, 0])):
        (batch,) = Loader(path, 2, ragged="pad", fill=fill)
        assert [batch[name][0, 1, 0] for name in fields] == expected
    for options, message in (({"fill": 1}, "nothing is padded"), ({"fill": -1, "ragged": "pad"}, "does not suit")):
        with pytest.raises(ChunkstoreError, match=message):
            list(Loader(path, 2, **options))


def test_a_subclass_with_a_call_of_its_own_is_called(tmp_path):
    class Doubling(CenterCrop):
        def __call__(self, sample, rng):
            return {"image": super().__call__(sample, rng)["image"] * 2}

    (batch,) = Loader(write(tmp_path / "store.h5", {"image": IMAGES}), 6, transforms=[Doubling(4)])
    assert_same(batch["image"], IMAGES[:, 8:12, 10:14] * 2)


@pytest.mark.parametrize("transform", [Resize((100_000, 100_000)), Resize(100_000), CenterCrop(100_000)], ids=repr)
def test_a_result_past_the_limit_is_refused(transform):
    with pytest.raises(ChunkstoreError, match=r"limit for one sample is 2\.0 GiB"):
        transform({"image": IMAGES[0]}, None)


@pytest.mark.parametrize("shape", [(20, 24, 5), (5, 24, 5), (24, 5, 5)])
def test_after_a_function_has_moved_five_channels_a_crop_is_right_or_refused(tmp_path, shape):
    image = np.arange(np.prod(shape)).reshape(shape)
    path = write(tmp_path / "store.h5", [{"image": image}], {"image": Field("int64", shape, axes="YXC")})
    steps = [lambda sample, rng: {"image": sample["image"].transpose(2, 0, 1)}, CenterCrop((3, 3))]
    try:
        found = next(iter(Loader(path, transforms=steps)))["image"][0]
    except ChunkstoreError as error:
        assert "axes" in str(error)
    else:
        top, left = (round((size - 3) / 2) for size in shape[:2])
        assert_same(found, image[top : top + 3, left : left + 3].transpose(2, 0, 1))


def test_a_mask_as_deep_as_the_volume_needs_its_axes(tmp_path):
    volume = np.arange(4 * 6 * 6).reshape(4, 6, 6)
    fields = {"image": Field("int64", (4, 6, 6), axes="ZYX"), "mask": Field("int64", (4, 6, 6), axes="CYX")}
    path = write(tmp_path / "store.h5", [{"image": volume, "mask": volume}], fields)
    with pytest.raises(ChunkstoreError, match=r'axes=\{"mask": "ZYX"\}'):
        list(Loader(path, transforms=[RandomCrop((2, 3, 3))]))
    (batch,) = Loader(chunkstore.open(path, axes={"mask": "ZYX"}), transforms=[RandomCrop((2, 3, 3))])
    assert_same(batch["mask"], batch["image"])


def test_damage_under_a_crop_is_reported_as_damage(tmp_path):
    images = np.random.default_rng(0).integers(0, 4096, (2, 200, 200), np.uint16)
    path = write(tmp_path / "store.h5", {"image": images}, compression="zstd")
    with h5py.File(path) as file:
        chunk = file["image"].id.get_chunk_info(1)
    with path.open("r+b") as file:
        file.seek(chunk.byte_offset + chunk.size // 2)
        file.write(bytes(64))
    with pytest.raises(DamageError, match=r"^\S+: field 'image' is damaged at sample 1"):
        list(Loader(path, 2, transforms=[RandomCrop(64), Normalize(0, 1)]))


class OddError(Exception):
    def __init__(self, one, other):
        super().__init__(f"{one} {other}")


@pytest.mark.parametrize("error", [KeyError("lost"), OddError("lo", "st"), chunkstore.DataError("lost")], ids=repr)
def test_an_error_in_a_transform_pickles_and_arrives_from_torchs_workers(tmp_path, error):
    torch = pytest.importorskip("torch")

    def failing(sample, rng):
        raise error

    dataset = chunkstore.open(numbered(tmp_path / "store.h5", 2)).with_transforms([failing])
    with pytest.raises(ChunkstoreError) as raised:
        dataset[1]
    again = pickle.loads(pickle.dumps(raised.value))
    assert (type(again), str(again)) == (raised.type, str(raised.value))
    batches = iter(torch.utils.data.DataLoader(dataset, 2, num_workers=1, timeout=30))
    with pytest.raises(raised.type, match="failing failed on sample 0"):
        next(batches)
    assert not list(batches)  # This ends the worker. Garbage collection would wait five seconds for it.


def test_preloading_a_subset_holds_that_subset_alone(store_path, monkeypatch):
    write(store_path, {"image": np.arange(100 * 5000).reshape(100, 50, 100)})
    monkeypatch.setattr(chunkstore.io.system, "available_memory", lambda: 2_000_000)  # Of the store's 4 MB.
    with pytest.raises(ChunkstoreError, match="to preload"):
        Loader(store_path, preload=True)
    (batch,) = Loader(chunkstore.open(store_path).subset(range(95, 0, -10)), 10, preload=True)
    assert (batch["image"][:, 0, 0] // 5000).tolist() == list(range(95, 0, -10))


def test_a_job_holds_few_batches_however_much_the_transforms_enlarge_them(tmp_path, monkeypatch):
    sizes, make = [], chunkstore.loading.batches.BatchMaker.make
    monkeypatch.setattr(
        chunkstore.loading.batches.BatchMaker, "make", lambda *given: sizes.append(len(given[1])) or make(*given)
    )
    loader = Loader(numbered(tmp_path / "store.h5", 400), 2, transforms=[Resize((256, 256))], num_workers=0)
    (batch_bytes,) = {batch["image"].nbytes for batch in loader}
    assert sum(sizes) == 400 and 2 < max(sizes) <= 2 * 40 * 2**20 // batch_bytes < 400
