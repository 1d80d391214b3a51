"""Batches, and the arguments that the loader shares with torch's."""

import tracemalloc

import numpy as np
import pytest
from samples import assert_same, every_kind, ids_of, numbered, write, write_every_kind

import chunkstore
from chunkstore import ChunkstoreError, Field, Loader
from chunkstore.transforms import Resize


@pytest.fixture
def dataset(tmp_path):
    return chunkstore.open(numbered(tmp_path / "store.h5", 23))


@pytest.fixture
def ragged(store_path):
    return chunkstore.open(write_every_kind(store_path, range(12)))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_size": 5},
        {"batch_size": 5, "drop_last": True},
        {"batch_size": 50, "drop_last": True},
        {"batch_size": None},
        {"batch_size": 4, "shuffle": None},
        {"batch_size": 2, "sampler": [5, 5, 1, 22, 0]},
        {"batch_size": 2, "sampler": [5, 5, 1, 22, 0], "drop_last": True},
        {"batch_sampler": [[3], [9, 2, 2], [0, 1]]},
        {"batch_size": 5, "collate_fn": lambda samples: {"id": sum(int(sample["id"]) for sample in samples)}},
        {"batch_size": 5, "num_workers": 2, "prefetch_factor": 1, "persistent_workers": True, "timeout": 30},
        {"batch_size": 5, "num_workers": 0, "pin_memory": True},
    ],
)
@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_batches_equal_those_of_torchs_loader(dataset, options):
    torch = pytest.importorskip("torch")
    theirs, ours = torch.utils.data.DataLoader(dataset, **options), Loader(dataset, to="torch", **options)
    assert (len(ours), ours.batch_size, ours.dataset) == (len(theirs), theirs.batch_size, dataset)
    for _ in range(2):
        for found, expected in zip(ours, theirs, strict=True):
            assert {name: type(value) for name, value in found.items()} == {
                name: type(value) for name, value in expected.items()
            }
            assert_same(*({name: np.asarray(value) for name, value in batch.items()} for batch in (found, expected)))


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"batch_size": 1.5},
        {"batch_size": True},
        {"batch_size": None, "drop_last": True},
        {"drop_last": "yes"},
        {"sampler": [0], "shuffle": True},
        {"batch_sampler": [[0]], "batch_size": 2},
        {"batch_sampler": [[0]], "shuffle": True},
        {"batch_sampler": [[0]], "sampler": [0]},
        {"batch_sampler": [[0]], "drop_last": True},
        {"num_workers": -1},
        {"timeout": -1},
        {"num_workers": 0, "prefetch_factor": 4},
        {"num_workers": 1, "prefetch_factor": -1},
        {"num_workers": 0, "persistent_workers": True},
    ],
)
def test_what_torch_refuses_is_refused(dataset, options):
    with pytest.raises(ValueError):
        pytest.importorskip("torch").utils.data.DataLoader(dataset, **options)
    with pytest.raises(ValueError) as error:
        Loader(dataset, **options)
    assert isinstance(error.value, ChunkstoreError)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shuffle": "blocks"}, "shuffle must be"),
        ({"to": "pytorch"}, "to must be"),
        ({"device": "cpu"}, "no device"),
        ({"ragged": "stack"}, "ragged must be"),
        ({"ragged": "pad", "collate_fn": list}, "mutually exclusive"),
        ({"weights": [1, 2]}, "each of the 23"),
        ({"weights": [-1] * 23}, "not negative"),
        ({"weights": [1] * 23, "sampler": [0]}, "mutually exclusive"),
        ({"rank": 2, "world_size": 2}, "from 0 to 1"),
        ({"rank": 0}, "needs a number"),
        ({"fields": "image"}, "list of names"),
        ({"transforms": [Resize]}, "f.sample, rng"),
    ],
)
def test_our_own_arguments_are_checked(dataset, options, message):
    with pytest.raises(ChunkstoreError, match=message):
        Loader(dataset, **options)


def test_torchs_samplers_work_and_are_asked_anew_each_epoch(dataset):
    torch = pytest.importorskip("torch")
    ours, theirs = (
        torch.utils.data.RandomSampler(dataset, generator=torch.Generator().manual_seed(1)) for _ in range(2)
    )
    loader = Loader(dataset, 4, sampler=ours)
    assert [ids_of(loader), ids_of(loader)] == [list(theirs), list(theirs)]
    assert ids_of(list(Loader(dataset, 4, sampler=iter([2, 1])))) == [2, 1]


@pytest.mark.parametrize("compression", ["none", "zstd"])
@pytest.mark.parametrize("options", [{}, {"preload": True}, {"num_workers": 0}, {"verify": True}, {"shuffle": "block"}])
def test_batches_that_are_kept_never_change(store_path, compression, options):
    loader = Loader(numbered(store_path, 400, compression=compression), 2, **{"shuffle": True} | options)
    batches = list(loader) + list(loader)
    assert sorted(ids_of(batches)) == sorted(list(range(400)) * 2)
    for batch in batches:
        assert (batch["image"] == batch["id"][:, None, None]).all()
        batch["image"][...] = 9999


def test_tuples_have_exactly_the_fields_asked_for(dataset):
    assert_same(
        list(next(iter(Loader(dataset, 3, fields=["image", "id"], as_tuple=True)))),
        [dataset[:3]["image"], np.arange(3)],
    )


def test_tuples_follow_a_datasets_fields_but_a_path_gives_no_order(tmp_path):
    path = numbered(tmp_path / "store.h5", 3)
    for names in (["image", "id"], ["id", "image"]):
        chosen = chunkstore.open(path, fields=names)
        assert_same(list(next(iter(Loader(chosen, 3, as_tuple=True)))), [chosen[:][name] for name in names])
    with pytest.raises(ChunkstoreError, match="order of the fields"):
        Loader(path, as_tuple=True)


def test_transform_randomness_depends_on_seed_epoch_and_position_alone(dataset):
    def draws(batch_size=4, **options):
        options = {"seed": 0} | options
        loader = Loader(dataset, batch_size, transforms=[lambda sample, rng: {"draw": rng.random()}], **options)
        return [draw for _ in range(2) for batch in loader for draw in batch["draw"].tolist()]

    assert draws(num_workers=0) == draws(num_workers=1) == draws(7, num_workers=4)
    assert len({*draws(), *draws(seed=1)}) == 4 * 23
    assert not set(draws(sampler=[0, 1], rank=0, world_size=2)) & set(draws(sampler=[0, 1], rank=1, world_size=2))


def test_different_sizes_are_an_error_that_shows_the_ways_out(ragged):
    with pytest.raises(ChunkstoreError) as error:
        list(Loader(ragged.subset([3, 5]), 2))
    for part in (
        "'image'",
        "sample 3 is (23, 33, 3)",
        "sample 5 is (25, 30, 3)",
        "Resize",
        'ragged="pad"',
        'ragged="list"',
    ):
        assert part in str(error.value)


@pytest.mark.parametrize("shuffle", [False, "block"])
def test_a_field_that_may_vary_is_always_a_list(ragged, shuffle):
    (batch,) = Loader(ragged.subset([4, 4]), 2, shuffle, ragged="list")
    expected = {name: [value] * 2 for name, value in every_kind(4).items()}
    assert_same(batch, expected | {name: np.stack(expected[name]) for name in ("fixed", "label")})


def test_a_resized_image_is_stacked_while_boxes_stay_ragged(ragged):
    batch = next(iter(Loader(ragged, 3, transforms=[Resize((8, 8))], ragged="list")))
    assert batch["image"].shape == (3, 8, 8, 3) and [len(boxes) for boxes in batch["boxes"]] == [0, 1, 2]
    assert isinstance(next(iter(Loader(ragged, 1, transforms=[Resize(8)], ragged="list")))["image"], list)


def test_padding_is_zero_or_minus_one_and_comes_with_the_true_shapes(store_path):
    fields = {
        "points": Field("uint16", (None, 2)),
        "labels": Field("uint8", (None,), classes=["a", "b"]),
        "tags": Field("int8", (None,)),
    }
    write(store_path, {"points": [[[1, 2]], []], "labels": [[0], [1, 0]], "tags": [[1], [2]]}, fields)
    (batch,) = Loader(store_path, 2, ragged={"points": "pad", "labels": "pad", "tags": "list"})
    assert batch["points"].tolist() == [[[1, 2]], [[0, 0]]] and batch["points.shape"].tolist() == [[1, 2], [0, 2]]
    assert batch["labels"].tolist() == [[0, -1], [1, 0]] and batch["labels.shape"].tolist() == [[1], [2]]
    assert isinstance(batch["tags"], list)
    assert next(iter(Loader(store_path, 2, ragged="pad")))["tags.shape"].tolist() == [[1], [1]]
    with pytest.raises(ChunkstoreError, match="ragged names 'tag'"):
        list(Loader(store_path, 2, ragged={"tag": "pad"}))


def test_memory_levels_off_over_epochs_of_text(store_path, monkeypatch):
    monkeypatch.setattr("chunkstore.storage.store.CHUNK_CACHE_BYTES", 1_000_000)
    monkeypatch.setattr("chunkstore.pixels.buffers.SPARE_BYTES", 1_000_000)
    monkeypatch.setattr("chunkstore.pixels.buffers.SPARE_COUNT", 0)
    with chunkstore.Writer(store_path, {"text": Field("text")}, compression="lz4") as writer:
        writer.extend({"text": [f"{number:08}" * 256 for number in range(5000)]})
    loader, levels = Loader(store_path, 64, True), []
    tracemalloc.start()  # The size of the process would depend on what earlier tests left in the allocator.
    try:
        for _ in range(2):
            assert sum(len(batch["text"]) for batch in loader) == 5000
            levels.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert levels[0] < 4e6 and levels[1] - levels[0] < 1e6  # The text is 10 MB.


def test_named_views_stand_in_a_tuple_in_the_place_of_their_field(tmp_path):
    crop = chunkstore.transforms.RandomCrop
    views = chunkstore.transforms.Views({"large": [crop(2)], "small": [crop(1)] * 3})
    loader = Loader(numbered(tmp_path / "store.h5", 4), 4, fields=["image", "id"], as_tuple=True, transforms=[views])
    large, small, ids = next(iter(loader))
    assert (large.shape[:4], small.shape[:4], ids.tolist()) == ((4, 1, 2, 2), (4, 3, 1, 1), [0, 1, 2, 3])
