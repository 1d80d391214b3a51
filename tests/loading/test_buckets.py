"""Aspect-ratio buckets, and the shapes that they rest on."""

import itertools
import json
import math
import pickle
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from samples import ids_of

import chunkstore
from chunkstore import DataError, Field, Loader, UsageError
from chunkstore.transforms import FitBucket, RandomFlip, Views
from converters import convert

BUCKETS = [(8, 8), (6, 10), (10, 6), (4, 16)]
SHAPES = [*map(tuple, np.random.default_rng(0).integers(12, 26, (60, 2)).tolist()), (5, 30)]


def nearest(shape):
    return min(BUCKETS, key=lambda size: abs(math.log(size[1] / size[0] * shape[0] / shape[1])))


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    path, rng = tmp_path_factory.mktemp("buckets") / "store.h5", np.random.default_rng(1)
    fields = {"image": Field("uint8", (None, None, 3)), "boxes": Field("float32", (None, 4)), "id": Field("int64")}
    with chunkstore.Writer(path, fields | {"name": Field("text")}) as writer:
        for number, shape in enumerate(SHAPES):
            image, boxes = (
                rng.integers(0, 256, (*shape, 3), np.uint8),
                np.tile([0, 0, *shape[::-1]], (1 + number % 3, 1)),
            )
            writer.append({"image": image, "boxes": boxes, "id": number, "name": "x"})
    return chunkstore.open(path)


def make(dataset, size=4, shuffle=True, **options):
    defaults = {"seed": 0, "transforms": [FitBucket(random=True), RandomFlip()], "fields": ["image", "id"]}
    return Loader(dataset, size, shuffle, buckets=BUCKETS, **defaults | {"num_workers": 0} | options)


def contents(batches):
    return [(batch["id"].tolist(), np.asarray(batch["image"]).tobytes()) for batch in batches]


def test_shapes_follow_every_view(dataset):
    expected = [[*shape, 3] for shape in SHAPES]
    assert dataset.shapes("image").tolist() == expected
    assert chunkstore.concat([dataset.subset([7, 2]), dataset]).repeat(2).shapes("image").tolist() == 2 * [
        expected[7],
        expected[2],
        *expected,
    ]
    assert dataset.shapes("boxes")[:3].tolist() == [[1, 4], [2, 4], [3, 4]]
    assert set(map(tuple, dataset.tiles(12).shapes("image").tolist())) == {(12, 12, 3)}
    assert dataset.shapes("id").shape == (61, 0) and dataset.subset([]).shapes("image").shape == (0, 3)
    with pytest.raises(UsageError, match="text, which has no shape"):
        dataset.shapes("name")


@pytest.mark.parametrize("suffix", [".h5", ".zarr"])
def test_shapes_of_encoded_images_need_none_of_their_bytes(tmp_path, suffix):
    (tmp_path / "files").mkdir()
    for number, (height, width) in enumerate(SHAPES[:4]):
        Image.new("RGB", (width, height)).save(tmp_path / "files" / f"{number}.{'png' if number % 2 else 'jpg'}")
    convert(tmp_path / "files", path := tmp_path / f"store{suffix}", keep_encoded=True)
    for file in [path] if path.is_file() else filter(lambda each: each.is_file(), path.rglob("*")):
        file.write_bytes(file.read_bytes().replace(b"IHDR", b"XXXX"))
    with chunkstore.open(path) as damaged:
        assert damaged.shapes("image").tolist() == [[*shape, 3] for shape in SHAPES[:4]]
        with pytest.raises(chunkstore.DamageError):
            damaged[1]


@pytest.mark.parametrize("shuffle", [False, True])
def test_each_sample_comes_once_in_a_batch_of_its_nearest_bucket(dataset, shuffle):
    loader = make(dataset, shuffle=shuffle, num_workers=2)
    batches = list(loader)
    assert sorted(ids_of(batches)) == list(range(61))
    assert len(loader) == len(batches) == sum(-(-count // 4) for count in Counter(map(nearest, SHAPES)).values())
    assert all({nearest(SHAPES[each]) for each in batch["id"]} == {batch["image"].shape[1:3]} for batch in batches)
    assert (ids_of(loader) != ids_of(batches)) == shuffle
    assert contents(make(dataset, shuffle=shuffle)) == contents(batches)


def test_fitting_is_pillows_resize_and_then_a_crop_of_the_middle(dataset):
    for batch in make(dataset, transforms=[FitBucket()], fields=None, ragged={"boxes": "list"}):
        for number, image, boxes in zip(batch["id"], batch["image"], batch["boxes"], strict=True):
            (height, width), stored = image.shape[:2], Image.fromarray(dataset[number]["image"])
            scale = max(height / stored.height, width / stored.width)
            covering = stored.resize((round(stored.width * scale), round(stored.height * scale)), Image.BILINEAR)
            top, left = round((covering.height - height) / 2), round((covering.width - width) / 2)
            expected = np.asarray(covering)[top : top + height, left : left + width]
            assert np.abs(image.astype(int) - expected).max() <= 1
            np.testing.assert_allclose(boxes[0], [0, 0, width, height], atol=1e-4)


def test_the_bucket_reaches_views_and_steps_after_a_function(dataset):
    steps = [lambda sample, rng: sample | {"image": sample["image"][:5, :5]}, Views(2, [FitBucket(random=True)])]
    assert all(
        batch["image"].shape[1:4] == (2, *nearest(SHAPES[batch["id"][0]])) for batch in make(dataset, transforms=steps)
    )


@pytest.mark.parametrize("world_size", [2, 3, 7])
@pytest.mark.parametrize(
    "options",
    [{}, {"shuffle": False}, {"even_batches": False}, {"drop_last": True, "size": 2}, {"weights": np.ones(61)}],
)
@pytest.mark.filterwarnings("ignore:drop_last leaves out")
def test_ranks_share_an_epoch(dataset, world_size, options):
    loaders = [make(dataset, rank=rank, world_size=world_size, **options) for rank in range(world_size)]
    ranks = list(map(list, loaders))
    ids = [each for batches in ranks for each in ids_of(batches)]
    assert list(map(len, loaders)) == list(map(len, ranks))
    assert np.ptp(list(map(len, ranks))) <= ("even_batches" in options)
    if "shuffle" in options or "even_batches" in options:
        assert sorted(ids) == list(range(61))
    else:
        assert len({len(ids_of(batches)) for batches in ranks}) == 1
    if not options:
        assert set(ids) == set(range(61)) and len(ids) < 61 + world_size * len(BUCKETS)
        assert all(len({batch["image"].shape for batch in step}) == 1 for step in zip(*ranks, strict=True))
    if "drop_last" in options:
        assert len(set(ids)) == len(ids) == 2 * sum(map(len, ranks))


@pytest.mark.parametrize(
    "options",
    [{}, {"rank": 1, "world_size": 3}, {"shuffle": False, "rank": 2, "world_size": 3}, {"weights": range(61)}],
)
def test_a_run_resumes_exactly_from_every_step(dataset, options):
    loader, batches, states = make(dataset, **options), [], []
    for batch in loader:
        batches.append(batch)
        states.append(json.loads(json.dumps(loader.state_dict())))
    for done, state in enumerate(states, 1):
        resumed = make(dataset, **options)
        resumed = pickle.loads(pickle.dumps(resumed)) if done == 2 else resumed
        resumed.load_state_dict(state)
        assert contents(resumed) == contents(batches[done:])


def test_the_batch_size_and_the_ranks_may_change_within_an_epoch(dataset):
    seen, state = [], None
    for size, world_size, steps in [(4, 2, 2), (3, 3, 1), (5, 1, None)]:
        loaders = [
            make(dataset, size, rank=rank, world_size=world_size, even_batches=False) for rank in range(world_size)
        ]
        for loader in loaders:
            if state:
                loader.load_state_dict(state)
            seen += ids_of(itertools.islice(loader, steps))
        state = loaders[0].state_dict()
        assert all(loader.state_dict() == state for loader in loaders)
    assert sorted(seen) == list(range(61))


def test_weights_hold_and_all_epochs_are_equally_long(dataset):
    weights = np.where(np.arange(61) < 10, 9.0, np.arange(61) % 2)
    loader = make(dataset, 8, weights=weights, transforms=[], ragged="list")
    epochs = [list(loader) for _ in range(60)]
    assert {len(batches) for batches in epochs} == {len(loader)}
    drawn = np.bincount([each for batches in epochs for each in ids_of(batches)], minlength=61)
    assert not drawn[weights == 0].any()
    np.testing.assert_allclose(drawn / drawn.sum(), weights / weights.sum(), atol=0.015)


def test_as_torch_gives_the_same_batches(dataset):
    pytest.importorskip("torch")
    wrapped = make(dataset).as_torch()
    assert contents(wrapped) == contents(make(dataset)) and len(wrapped) == len(make(dataset))


def test_buckets_may_come_in_any_order_and_any_container(dataset):
    options = {"transforms": [FitBucket()], "fields": ["image", "id"]}
    expected = contents(Loader(dataset, 8, buckets=BUCKETS, **options))
    for buckets in (set(BUCKETS), reversed(BUCKETS), np.array(BUCKETS)):
        assert contents(Loader(dataset, 8, buckets=buckets, **options)) == expected


def test_what_cannot_work_is_refused(dataset):
    for buckets in ([], (8, 8), [(8, 0)], [(8, 8), (8,)], [(8.5, 8)], "square"):
        with pytest.raises(UsageError, match=r"list of \(height, width\)"):
            Loader(dataset, buckets=buckets)
    with pytest.raises(UsageError, match="same aspect ratio"):
        Loader(dataset, buckets=[(8, 8), (16, 16)])
    with pytest.raises(UsageError, match="exclusive with sampler"):
        Loader(dataset, buckets=BUCKETS, sampler=[0])
    with pytest.raises(DataError, match="need an image"):
        make(dataset, fields=["id"])
    with pytest.raises(UsageError, match="needs a Loader with buckets"):
        next(iter(Loader(dataset, transforms=[FitBucket()])))
    with pytest.raises(DataError, match="buckets"):
        Loader(dataset, 4, True).load_state_dict(make(dataset).state_dict())
    with pytest.warns(UserWarning, match="cannot fill a batch, with 1 sample"):
        make(dataset, drop_last=True)
    assert list(make(dataset.subset([]))) == []
