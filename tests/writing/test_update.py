"""`update` changes the fields that it is given, all or nothing, and nothing else."""

import os
import pickle
import resource

import numpy as np
import pytest
from killing import KILLED, dying_at, in_child, kill_points, reset
from samples import assert_same, every_kind, files_of, plainly, read_all, write, write_every_kind

import chunkstore
from benchmarks.server import FileServer
from chunkstore import DataError, Field, StoreError, UsageError
from chunkstore.io import system

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

COUNT = 7
OLD = [every_kind(number) for number in range(COUNT)]
CHANGE = {
    "label": np.arange(COUNT)[::-1] % 2,
    "name": [f"n{number}" * number for number in range(COUNT)],
    "score": np.arange(COUNT, dtype="float32") / 3,
}


def changed(samples, change):
    return [sample | {name: values[row] for name, values in change.items()} for row, sample in enumerate(samples)]


def plain(path, array):
    root = plainly(path)
    try:
        return root[array][...]
    finally:
        getattr(root, "close", int)()


@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_every_reader_sees_the_new_values_and_appends_go_on(store_path, compression, cli):
    write_every_kind(store_path, range(COUNT), compression=compression)
    chunkstore.update(store_path, CHANGE, replace=True)
    assert_same(read_all(store_path), changed(OLD, CHANGE))
    assert_same(plain(store_path, "label"), CHANGE["label"])
    assert_same(plain(store_path, "score"), CHANGE["score"])
    assert plain(store_path, "name/data").tobytes().decode() == "".join(CHANGE["name"])
    more = every_kind(9) | {"score": np.float32(9)}
    write(store_path, [more], mode="a")
    chunkstore.update(store_path, again := {"score": -np.arange(COUNT + 1, dtype="float32")}, replace=True)
    assert_same(read_all(store_path, preload=True), changed([*changed(OLD, CHANGE), more], again))
    assert_same(plain(store_path, "score"), again["score"])
    assert [cli(*command, store_path).status for command in (["verify"], ["inspect", "--stats"])] == [0, 0]


@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_open_and_pickled_datasets_keep_what_they_opened(store_path, compression, exhaustive):
    opened, expected = [], [{name: sample[name] for name in ("fixed", "label", "name")} for sample in OLD]
    write(store_path, expected, compression=compression)
    for step in range(3 if exhaustive else 2):
        dataset = chunkstore.open(store_path)  # It has read nothing yet.
        opened.append((dataset, pickle.dumps(dataset), expected))
        write(store_path, [expected[0]], mode="a")
        expected = [*expected, expected[0]]
        change = {"fixed": np.full((len(expected), 5, 7), step, "float32"), "name": [str(step)] * len(expected)}
        chunkstore.update(store_path, change, replace=True)
        expected = changed(expected, change)
    for dataset, pickled, samples in opened:
        assert_same(list(dataset), samples)
        assert_same(list(unpickled := pickle.loads(pickled)), samples)
        chunkstore.update(store_path, {"label": [1] * len(expected)}, replace=True)
        assert_same(list(unpickled), samples)


def test_a_pickled_dataset_outlasts_appends_that_fill_its_last_chunk(store_path):
    pickled = pickle.dumps(chunkstore.open(write(store_path, {"id": np.arange(1500)})))
    write(store_path, {"id": np.arange(3000)}, mode="a")
    dataset = pickle.loads(pickled)
    assert dataset[1499]["id"] == 1499
    chunkstore.update(store_path, {"id": np.zeros(4500, int)}, replace=True)
    assert_same(dataset.column("id"), np.arange(1500))


def test_an_updated_store_reads_over_a_network(store_path):
    chunkstore.update(write_every_kind(store_path, range(COUNT)), CHANGE, replace=True)
    with FileServer(store_path.parent).running() as server:
        assert_same(read_all(f"{server.url}/{store_path.name}"), changed(OLD, CHANGE))


def test_a_loader_state_from_before_is_refused(store_path):
    state = chunkstore.Loader(write_every_kind(store_path, range(COUNT)), 2).state_dict()
    chunkstore.update(store_path, CHANGE, replace=True)
    with pytest.raises(DataError, match=r"another store.*set_epoch"):
        chunkstore.Loader(store_path, 2).load_state_dict(state)


@pytest.mark.parametrize(
    ("values", "field"),
    [
        ([1, 2.5], Field("float64")),
        (np.array(["a", "bc"]), Field("text")),
        ([np.zeros((2, 4), "f4"), np.ones((1, 4), "f4")], Field("float32", (None, 4))),
        ([[], [1, 2]], Field("int64", (None,))),
        ([{"a": 1}, None], Field("json")),
        (np.ones((2, 3), ">u2"), Field("uint16", (3,))),
    ],
)
def test_a_new_field_takes_its_type_from_all_its_values(store_path, values, field):
    chunkstore.update(write(store_path, {"A/b": [0, 1]}), {"a/B": values})
    with chunkstore.open(store_path) as dataset:
        assert dataset.fields == {"A/b": Field("int64"), "a/B": field}
        assert all(map(np.array_equal, dataset.column("a/B"), values))


def test_names_of_classes_extend_them(store_path):
    write(store_path, {"label": [0, 1, 1]}, {"label": Field("int8", classes=["dog", "cat"])})
    chunkstore.update(store_path, {"label": ["cat ", "bird", None]}, replace=True)
    with chunkstore.open(store_path) as dataset:
        assert dataset.fields["label"] == Field("int8", classes=["dog", "cat", "bird"])
        assert dataset.column("label").tolist() == [1, 2, -1]


def test_what_does_not_fit_changes_nothing(store_path):
    before = files_of(write_every_kind(store_path, range(COUNT)))
    for values, message in [
        ({"x": [1] * 6}, "6 values, and the store has 7"),
        ({"x": "1234567"}, "a value for each sample"),
        ({"x": [1] * 6 + ["a"]}, "both 1 and 'a'"),
        ({"x": [1] * 6 + [None]}, "both 1 and None"),
        ({"x": np.ma.masked_less(np.arange(7), 2)}, "masked"),
        ({"x": [1] * 7, "label": [0] * 6 + [0.5]}, "'label' of sample 6: 0.5 does not fit"),
        ({"label": [3] * 7}, "not an index"),
        ({"name": [1] * 7}, "not text"),
        ({"fixed": np.zeros((7, 5, 6))}, "shape"),
        ({"image": [each["image"] for each in OLD]}, "leaves 'path' and the images"),
    ]:
        with pytest.raises(DataError, match=message):
            chunkstore.update(store_path, values, replace=True)
    with pytest.raises(StoreError, match=r"already has 'label'.*replace=True"):
        chunkstore.update(store_path, {"label": [0] * 7})
    with pytest.raises(UsageError):
        chunkstore.update(store_path, {})
    with chunkstore.Writer(store_path, mode="a"), pytest.raises(StoreError, match="another writer"):
        assert files_of(store_path) == before
        chunkstore.update(store_path, CHANGE, replace=True)
    with pytest.raises(StoreError, match="does not exist"):
        chunkstore.update(store_path.parent / "no" / store_path.name, CHANGE)
    assert os.listdir(store_path.parent) == [store_path.name]


def test_another_tools_array_is_not_written_over(store_path):
    root = plainly(write(store_path, {"id": [0, 1]}), "r+")
    root["score"] = np.array([5, 6])
    getattr(root, "close", int)()
    with pytest.raises(StoreError, match="another tool"):
        chunkstore.update(store_path, {"score": [1, 2]})
    assert plain(store_path, "score").tolist() == [5, 6]


def test_the_bytes_written_do_not_depend_on_the_images(tmp_path, store_path, monkeypatch):
    paths = [tmp_path / f"{side}{store_path.suffix}" for side in (100, 400)]
    for path in paths:
        write(path, {"image": np.ones((50, int(path.stem), 400), "uint8"), "label": np.arange(50)})
    written, write_at = [], system.write_at
    monkeypatch.setattr(system, "write_at", lambda fd, data, at: written.append(len(data)) or write_at(fd, data, at))
    for path in paths:
        written.clear()
        chunkstore.update(path, {"label": np.zeros(50, int)}, replace=True)
        assert 0 < sum(written) < 200_000


@pytest.mark.slow
@pytest.mark.parametrize("is_second", [False, True])
def test_an_update_killed_at_any_write_is_all_or_nothing(tmp_path, store_path, exhaustive, is_second):
    original = write(tmp_path / f"original{store_path.suffix}", {"label": np.arange(COUNT), "name": ["x"] * COUNT})
    if is_second:
        chunkstore.update(original, {"label": np.arange(COUNT) + 10}, replace=True)
    old = read_all(original)
    new = changed(old, CHANGE)
    for point in kill_points(exhaustive, 60 if original.is_dir() else 10):
        reset(store_path, original)
        reader = chunkstore.open(store_path)
        if in_child(dying_at(point, lambda: chunkstore.update(store_path, CHANGE, replace=True))) != KILLED:
            break
        found = read_all(store_path, preload=True)
        assert_same(found, expected := new if "score" in found[0] else old)
        assert_same(list(reader), old)
        assert_plainly_right_or_refused(store_path, expected)
        write(store_path, expected[:1], mode="a")
        assert plain(store_path, "label").tolist() == [each["label"] for each in expected + expected[:1]]
        assert not list(store_path.rglob("*.staged"))
        chunkstore.update(store_path, {"label": [1] * (COUNT + 1)}, replace=True)
        assert plain(store_path, "label").tolist() == [1] * (COUNT + 1)
        assert_same(list(reader), old)
    assert point > 5
    assert_same(read_all(store_path), new)


def assert_plainly_right_or_refused(path, expected):
    for name in ("label", "score"):
        try:
            found = plain(path, name)
        except (OSError, KeyError):
            continue
        assert found.tolist() == [each[name] for each in expected]


@pytest.mark.parametrize("renames", range(5))
def test_zarr_killed_between_its_renames_reads_as_one_version(tmp_path, renames):
    old = read_all(path := write(tmp_path / "store.zarr", {"label": np.arange(COUNT), "name": ["x"] * COUNT}))

    def dying():
        left, rename = iter(range(renames)), os.rename
        os.rename = lambda *paths: os._exit(KILLED) if next(left, None) is None else rename(*paths)
        chunkstore.update(path, CHANGE, replace=True)

    assert in_child(dying) == KILLED
    expected = old if renames < 2 else changed(old, CHANGE)
    reader = chunkstore.open(path)
    assert_plainly_right_or_refused(path, expected)
    with FileServer(tmp_path).running() as server:
        assert_same(read_all(f"{server.url}/{path.name}"), expected)
    chunkstore.update(path, {"more": range(COUNT)})
    assert plain(path, "label").tolist() == [each["label"] for each in expected]
    assert_same(list(reader), expected)


def test_a_full_disk_changes_nothing(store_path):
    before = files_of(write(store_path, {"label": np.arange(COUNT)}))

    def limited():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
        chunkstore.update(store_path, {"label": [0] * COUNT, "wide": np.ones((COUNT, 10_000))}, replace=True)

    assert in_child(limited) == 1
    assert files_of(store_path) == before
