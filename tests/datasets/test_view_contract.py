"""What every kind of `View` promises. Each case gives a dataset, and the samples that plain Python says it has."""

import io
import itertools
import pickle

import h5py
import numpy as np
import pytest
from PIL import Image
from samples import assert_same, ids_of, read_all, write

import chunkstore
from chunkstore import ChunkstoreError, Field, Loader, concat
from chunkstore.transforms import CenterCrop

SIDE = 12
IMAGES = np.random.default_rng(0).integers(0, 256, (30, SIDE, SIDE), np.uint8)
CLASSES = ["cat", "dog", "owl"]


def samples(ids):
    return [
        {
            "id": np.int64(each),
            "image": IMAGES[each],
            "label": np.int64(each % 3),
            "scores": np.arange(each % 4, dtype="float32"),
            "name": f"é{each}",
        }
        for each in ids
    ]


def windows(whole):
    return [
        sample
        | {"image": sample["image"][y : y + 8, x : x + 8], "tile.sample": np.int64(at), "tile.start": np.r_[y, x]}
        for at, sample in enumerate(whole)
        for y, x in itertools.product((0, 4), repeat=2)
    ]


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("views")

    def store(name, ids, classes=CLASSES, encoded=False, **options):
        fields = {
            "id": Field("int64"),
            "image": Field("uint8", (SIDE, SIDE), encoded=encoded),
            "label": Field("int64", classes=classes),
            "scores": Field("float32", (None,)),
            "name": Field("text"),
        }
        rows = [each | {"label": classes.index(CLASSES[each["label"]])} for each in samples(ids)]
        write(
            folder / name, [row | {"image": png(row["image"])} for row in rows] if encoded else rows, fields, **options
        )

    store("a.h5", range(10))
    store("b.zarr", range(10, 18))
    store("c.h5", range(18, 24), CLASSES[::-1], compression="zstd")
    store("encoded.h5", range(24, 30), encoded=True)
    with h5py.File(folder / "theirs.h5", "w") as file:
        file["id"], file["image"] = np.arange(9), IMAGES[:9]
    return folder


# Each takes a function that opens a store by name.
VIEWS = {
    "stored": lambda open: (open("a.h5"), samples(range(10))),
    "preloaded": lambda open: (open("a.h5", preload=True), samples(range(10))),
    "another tool's": lambda open: (open("theirs.h5"), [{"id": np.int64(n), "image": IMAGES[n]} for n in range(9)]),
    "subset": lambda open: (
        open("a.h5").subset(slice(1, None)).subset([8, 0, 3, 3, 5, 1]),
        samples([9, 1, 4, 4, 6, 2]),
    ),
    "repeat": lambda open: (open("encoded.h5").repeat(3), samples(range(24, 30)) * 3),
    "tiles": lambda open: (open("a.h5").subset([7, 2, 0, 5]).tiles(8), windows(samples([7, 2, 0, 5]))),
    # A loader reads the fixed fields of these two as if from one store.
    "concat": lambda open: (concat([open("a.h5"), open("b.zarr")]), samples(range(18))),
    "concat of subsets": lambda open: (
        concat([open("a.h5").subset([9, 0, 9]), open("b.zarr").subset([]), open("b.zarr").subset([3, 1])]),
        samples([9, 0, 9, 13, 11]),
    ),
    "concat with other classes": lambda open: (
        concat([open("a.h5"), open("c.h5")]),
        samples([*range(10), *range(18, 24)]),
    ),
    "nested": lambda open: (
        concat([concat([open("a.h5"), open("c.h5")]).subset([11, 2, 15]).repeat(2), open("a.h5")]).subset(slice(1, 9)),
        samples([2, 23, 19, 2, 23, 0, 1, 2]),
    ),
}


@pytest.fixture(scope="module", params=VIEWS)
def case(request, folder):
    return VIEWS[request.param](lambda name, **options: chunkstore.open(folder / name, **options))


def as_batch(dataset, chosen):
    """Fixed shapes are stacked, and the others listed."""
    columns = {name: [sample[name] for sample in chosen] for name in dataset.fields}
    return {name: values if name in ("scores", "name") else np.stack(values) for name, values in columns.items()}


def test_it_gives_its_samples_in_any_order_as_the_callers_own(case):
    dataset, expected = case
    assert len(dataset) == len(expected)
    for key in ([3, -1, 0, 3], slice(None, None, -2), np.arange(len(dataset)) % 3 == 1):
        batch = dataset[key]
        assert_same(batch, as_batch(dataset, [expected[at] for at in np.arange(len(expected))[key]]))
        batch["image"][...] = 0
    assert_same([dataset[-1], *dataset], [expected[-1], *expected])
    assert {name: len(values) for name, values in dataset[[]].items()} == dict.fromkeys(expected[0], 0)
    with pytest.raises(IndexError, match="no sample"):
        dataset[len(expected)]


def test_columns_shapes_regions_and_statistics_are_those_of_its_samples(case):
    dataset, expected = case
    whole = as_batch(dataset, expected)
    assert_same({name: dataset.column(name) for name in dataset.fields}, whole)
    for name in whole.keys() & {"image", "scores"}:
        assert dataset.shapes(name).tolist() == [list(each.shape) for each in whole[name]]
    assert_same(dataset.read(2, np.s_[1:5, 3:])["image"], expected[2]["image"][1:5, 3:])
    assert dataset.statistics("image")["std"] == pytest.approx([whole["image"].std()])
    with pytest.raises(ChunkstoreError, match=r"no field 'imgae'.*'image'"):
        dataset.column("imgae")


@pytest.mark.parametrize("options", [{}, {"preload": True}, {"shuffle": "block"}], ids=str)
def test_a_shuffled_epoch_has_every_sample_once_whole_or_cropped(case, options):
    dataset, expected = case
    options = {"shuffle": True, "fields": {"id": "id", "pixels": "image"}} | options
    centre = slice(len(expected[0]["image"]) // 2 - 2, len(expected[0]["image"]) // 2 + 2)
    for steps, window in (([], np.s_[:]), ([CenterCrop(4)], (centre, centre))):
        batches = list(Loader(dataset, 4, transforms=steps, **options))
        found = [(int(id), image.tobytes()) for each in batches for id, image in zip(*each.values(), strict=True)]
        assert sorted(found) == sorted((int(each["id"]), each["image"][window].tobytes()) for each in expected)


@pytest.mark.parametrize("shuffle", [True, "block"])
def test_it_pickles_and_resumes_mid_epoch_but_not_as_another(case, shuffle):
    dataset, expected = case
    loader = Loader(dataset, 2, shuffle, fields=["id", "image"])
    batches = iter(loader)
    first, state = next(batches), loader.state_dict()
    resumed = Loader(pickle.loads(pickle.dumps(dataset)), 2, shuffle, fields=["id", "image"])
    resumed.load_state_dict(state)
    assert_same(rest := list(resumed), list(batches))
    assert sorted(ids_of([first, *rest])) == sorted(each["id"] for each in expected)
    with pytest.raises(ChunkstoreError, match="another subset"):
        Loader(dataset.repeat(2), 2, shuffle, fields=["id", "image"]).load_state_dict(state)


def test_a_split_keeps_each_stored_sample_in_one_part(case):
    dataset, expected = case
    first, second = (part.column("id").tolist() for part in dataset.split([0.5, 0.5]))
    assert first and second and not set(first) & set(second)
    assert sorted(first + second) == sorted(each["id"] for each in expected)


def test_it_is_saved_as_it_reads(case, tmp_path):
    dataset, expected = case
    dataset.save(tmp_path / "saved.h5")
    assert_same(read_all(tmp_path / "saved.h5"), expected)
    assert chunkstore.open(tmp_path / "saved.h5").fields == dataset.fields


@pytest.mark.parametrize("view", VIEWS)
def test_it_closes_alone_and_with_the_stores_beneath_it(folder, view):
    opened = []

    def open(name, **options):
        opened.append(chunkstore.open(folder / name, **options))
        return opened[-1]

    dataset, expected = VIEWS[view](open)
    with dataset.subset([1]) as subset:
        pass
    assert_same(dataset[1], expected[1])
    with pytest.raises(ChunkstoreError, match="closed"):
        subset[0]
    for store in opened:
        store.close()
    with pytest.raises(ChunkstoreError, match="closed"):
        dataset[0]
