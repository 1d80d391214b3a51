import pickle
from collections import Counter

import numpy as np
import pytest
from samples import assert_same, every_kind, ids_of, numbered, read_all, write, write_every_kind

import chunkstore
from chunkstore import ChunkstoreError, Field
from chunkstore.io import system


@pytest.fixture(scope="module", params=["lazy.h5", "lazy.zarr", "preloaded.h5"])
def dataset(request, tmp_path_factory):
    path = write_every_kind(tmp_path_factory.mktemp("dataset") / request.param, range(20), compression="lz4")
    with chunkstore.open(path, preload=path.stem == "preloaded") as dataset:
        yield dataset


@pytest.mark.parametrize(
    "key", [[2, 0, 2], np.array([-1, 3], "int8"), slice(10, 20), slice(None, None, -7), np.arange(20) % 9 == 0]
)
def test_several_samples_come_in_the_order_asked(dataset, key):
    samples = [every_kind(number) for number in np.arange(20)[key].tolist()]
    expected = {name: [sample[name] for sample in samples] for name in samples[0]}
    assert_same(dataset[key], expected | {name: np.stack(expected[name]) for name in ("fixed", "label")})


def test_one_sample_has_numpy_scalars_and_text(dataset):
    assert_same([dataset[3], dataset[np.uint8(3)], dataset[-17]], [every_kind(3)] * 3)
    assert type(dataset[3]) is dict and type(dataset[3]["label"]) is np.int64
    assert len(list(dataset)) == 20


@pytest.mark.parametrize("key", [20, -21, [0, 20], 2**70])
def test_a_missing_sample_is_an_index_error(dataset, key):
    with pytest.raises(IndexError, match="no sample") as error:
        dataset[key]
    assert isinstance(error.value, ChunkstoreError)


@pytest.mark.parametrize("key", ["image", 1.5, [0.5], [[0]], None])
def test_other_keys_are_refused(dataset, key):
    with pytest.raises(ChunkstoreError):
        dataset[key]


@pytest.mark.parametrize(
    ("store_path", "compression", "preload"),
    [(".h5", "none", False), (".zarr", "none", False), (".h5", "zstd", False), (".h5", "none", True)],
    indirect=["store_path"],
)
def test_arrays_are_the_callers_own(store_path, compression, preload):
    dataset = chunkstore.open(write_every_kind(store_path, range(50), compression=compression), preload=preload)
    for _ in range(2):
        batch, sample = dataset[list(range(50)) * 2], dataset[4]
        for array in (batch["fixed"], batch["image"][4], sample["fixed"], sample["image"]):
            array[...] = 0
        assert_same(batch["image"][54], every_kind(4)["image"])
    assert_same(dataset[4], every_kind(4))


@pytest.mark.one_backend
def test_fields_can_be_chosen_renamed_and_given_roles(store_path):
    write_every_kind(store_path, range(3))
    dataset = chunkstore.open(store_path, fields={"y": "label", "x": "/fixed"}, roles={"x": "mask"}, axes={"x": "XY"})
    assert list(dataset[1]) == ["y", "x"] and dataset.fields["x"] == Field("float32", (5, 7), "mask", "XY")
    for options in ({"fields": ["lable"]}, {"roles": {"lable": "mask"}}):
        with pytest.raises(ChunkstoreError, match=r"no field 'lable'.*'label'"):
            chunkstore.open(store_path, **options)


@pytest.mark.one_backend
def test_preloading_refuses_at_once_what_cannot_fit(store_path, monkeypatch):
    numbered(store_path, 100)
    monkeypatch.setattr(system, "available_memory", lambda: 5000)
    with pytest.raises(ChunkstoreError, match="memory to preload"):
        chunkstore.open(store_path, preload=True)
    assert len(chunkstore.open(store_path, preload=True, fields=["id"])) == 100


def test_a_pickle_is_small_and_keeps_what_was_opened(store_path):
    subset = chunkstore.open(numbered(store_path, 3000, compression="zstd"), fields={"id": "id"}, preload=True).subset(
        [2999, 5]
    )
    whole = pickle.dumps(chunkstore.open(store_path))
    pickled = pickle.dumps(subset)
    assert len(pickled) < 5000
    numbered(store_path, 5, mode="a")
    assert pickle.loads(pickled)[:]["id"].tolist() == [2999, 5]
    assert pickle.loads(whole)[:]["id"].tolist() == list(range(3000))
    del subset
    numbered(store_path, 3001, mode="w")
    with pytest.raises(ChunkstoreError, match="replaced"):
        pickle.loads(pickled)[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("store_path", "start_method", "workers"),
    [(".h5", "fork", 2), (".zarr", "fork", 2), (".h5", "spawn", 1)],  # Each spawned worker imports torch anew.
    indirect=["store_path"],
)
def test_torchs_own_loader_gives_the_same_samples_with_workers(store_path, start_method, workers):
    torch = pytest.importorskip("torch")
    dataset = chunkstore.open(numbered(store_path, 50, compression="gzip"))
    dataset[0]
    batches = list(torch.utils.data.DataLoader(dataset, 8, num_workers=workers, multiprocessing_context=start_method))
    assert ids_of(batches) == list(range(50))
    assert_same(torch.cat([batch["image"] for batch in batches]).numpy(), dataset[:]["image"])


def test_forked_workers_draw_different_random_numbers(tmp_path):
    torch = pytest.importorskip("torch")
    dataset = chunkstore.open(numbered(tmp_path / "store.h5", 8)).with_transforms(
        [lambda s, rng: {"draw": rng.random()}]
    )
    loader = torch.utils.data.DataLoader(dataset, 2, num_workers=2, multiprocessing_context="fork")
    assert len({draw for _ in range(2) for batch in loader for draw in batch["draw"].tolist()}) == 16


def test_splits_are_disjoint_repeatable_and_can_be_saved(tmp_path):
    dataset = chunkstore.open(numbered(tmp_path / "store.h5", 101))
    parts = dataset.subset(range(1, 101)).split([0.7, 0.2, 0.1], seed=3)
    assert [len(part) for part in parts] == [70, 20, 10]
    assert sorted(ids_of(part[:] for part in parts)) == list(range(1, 101))
    assert ids_of([dataset.subset(parts[2].indices)[:]]) == ids_of([parts[2][:]]) == parts[2].indices.tolist()
    again, other = (dataset.subset(range(1, 101)).split([70, 20, 10], seed=seed)[2].indices.tolist() for seed in (3, 4))
    assert parts[2].indices.tolist() == again != other
    with pytest.raises(ChunkstoreError, match="add up to 1"):
        dataset.split([0.5, 0.4])


def test_a_stratified_split_gives_each_class_its_share(tmp_path):
    labels = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [900, 90, 10]))
    dataset = chunkstore.open(write(tmp_path / "store.h5", {"label": labels}))
    assert Counter(dataset.split([0.9, 0.1], stratify="label")[1][:]["label"].tolist()) == {0: 90, 1: 9, 2: 1}


@pytest.mark.parametrize("stratify", [None, "label"])
def test_a_grouped_split_keeps_each_patient_on_one_side(tmp_path, stratify):
    patients = np.random.default_rng(0).integers(60, size=1000)
    dataset = chunkstore.open(
        write(tmp_path / "store.h5", {"patient": [f"p{n}" for n in patients], "label": patients % 3 // 2})
    )
    train, validation = dataset.split([0.8, 0.2], group="patient", stratify=stratify)
    assert not set(train[:]["patient"]) & set(validation[:]["patient"])
    assert len(train) + len(validation) == 1000 and 170 < len(validation) < 230
    if stratify:
        assert abs(validation[:]["label"].mean() - train[:]["label"].mean()) < 0.08


def test_the_repr_and_notebook_table_escape_users_text(tmp_path):
    path = write(tmp_path / "store.h5", [{"<b>\x1b": 0}], {"<b>\x1b": Field("int64", classes=["<script>"])})
    dataset = chunkstore.open(path)
    assert "1 samples" in repr(dataset) and "<b>\\x1b int64" in repr(dataset)
    assert "&lt;script&gt;" in dataset._repr_html_() and "<b>" not in dataset._repr_html_()


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "does not exist"), (b"", "not an HDF5 or Zarr"), (b"x" * 999, "not an HDF5 or Zarr")],
)
def test_what_is_no_store_is_named(store_path, content, message):
    if content is not None:
        store_path.write_bytes(content)
    with pytest.raises(ChunkstoreError, match=f"{store_path.name}.*{message}"):
        read_all(store_path)
