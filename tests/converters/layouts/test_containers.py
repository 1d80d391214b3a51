"""WebDataset shards, Parquet and .npz, as their own libraries write and read them."""

import contextlib
import datetime
import io
import os
import random
import sys
import tracemalloc

import numpy as np
import pytest
from archives import PicklingExecutor, interrupted, noise, pack, png_bytes, write_tar
from PIL import Image
from samples import assert_same, column, plain_samples, read_all

import chunkstore
from chunkstore import DataError, UsageError
from converters import convert
from converters.inputs.containers import spans

SPLITS = ["test"] * 2 + ["train"] * 4
NAMES = ["2", "0", "zebra"]  # Neither sorted, nor the indices that they resemble.


@pytest.fixture(scope="module")
def datasets():
    return pytest.importorskip("datasets")


def write_shard(path, samples):
    with pytest.importorskip("webdataset").TarWriter(str(path)) as writer:
        for sample in samples:
            writer.write(sample)
    return path


def write_parquet(path, columns, features=(), **options):
    datasets = pytest.importorskip("datasets")
    path.parent.mkdir(exist_ok=True)
    features = datasets.Features({"image": datasets.Image(), **dict(features)})
    datasets.Dataset.from_dict(columns, features).to_parquet(path, **options)
    return path


def files(numbers, shape=(8, 10, 3)):
    return [{"bytes": png_bytes(number, shape), "path": None} for number in numbers]


def make_shards(folder):
    for name, numbers in (("test-000.tar", [0, 1]), ("train-000.tar.gz", [2, 3]), ("train-001.tar", [4, 5])):
        write_shard(folder / name, ({"__key__": f"{9 - n}", "png": noise(n), "cls": n % 3} for n in numbers))
    return folder


def make_parquet(folder):
    label = {"label": pytest.importorskip("datasets").ClassLabel(names=NAMES)}
    for split, numbers in (("test", range(2)), ("train", range(2, 6))):
        columns = {"image": files(numbers), "label": [n % 3 for n in numbers]}
        write_parquet(folder / f"data/{split}-00000-of-00001.parquet", columns, label, batch_size=3)
    (folder / "README.md").write_text("About")
    return folder


def make_npz(folder):
    images, labels = np.stack([noise(n) for n in range(6)]), np.arange(6, dtype=np.uint8)[:, None] % 3
    parts = {"test_images": images[:2], "test_labels": labels[:2], "train_labels": labels[2:]}
    np.savez_compressed(folder / "set.npz", **parts, train_images=np.asfortranarray(images[2:]))
    return folder / "set.npz"


@pytest.fixture(params=[make_shards, make_parquet, make_npz])
def published(request, source):
    return request.param(source)


def assert_holds(path, numbers):
    assert_same([each["image"] for each in read_all(path)], [noise(n) for n in numbers])
    assert column(path, "label") == [n % 3 for n in numbers]
    assert column(path, "split") == [SPLITS[n] for n in numbers]


def test_it_needs_no_option_and_appends_split_by_split(published, store_path, caplog):
    convert(published, store_path)
    assert_holds(store_path, range(6))
    convert(published, store_path, split="train", overwrite=True)
    convert(published, store_path, split="test", append=True)
    assert_holds(store_path, [2, 3, 4, 5, 0, 1])
    assert not caplog.messages


@pytest.mark.parametrize("option", ["keep_encoded", "executor", "skip_bad"])
def test_options_change_no_value(published, tmp_path, option):
    path = tmp_path / ("out.zarr" if option == "executor" else "out.h5")
    convert(published, tmp_path / "plain.h5", shuffle=1)
    with PicklingExecutor(1) as executor:
        convert(published, path, shuffle=1, **{option: executor if option == "executor" else True})
    assert_same(samples := read_all(path), read_all(tmp_path / "plain.h5"))
    order = [next(n for n in range(6) if (noise(n) == each["image"]).all()) for each in samples]
    assert_holds(path, order)
    assert order != sorted(order) == list(range(6)) and len(os.listdir(tmp_path)) == 3


def test_it_resizes_and_resumes(published, store_path, caplog):
    interrupted(published, store_path, resize=(4, 5), filter="nearest")
    convert(published, store_path, resize=(4, 5), filter="nearest")
    expected = [np.asarray(Image.fromarray(noise(n)).resize((5, 4), Image.NEAREST)) for n in range(6)]
    assert_same([each["image"] for each in read_all(store_path)], expected)
    assert "after 2 of 6" in caplog.text


@pytest.mark.parametrize("make", [make_shards, make_parquet])
def test_shards_may_lie_in_an_archive(make, source, store_path):
    convert(pack(make(source), ".zip"), store_path)
    assert_holds(store_path, range(6))


def test_a_cut_file_is_named_and_any_damage_is_a_clear_error(published, tmp_path, exhaustive):
    path = published if published.is_file() else max(each for each in published.rglob("t*") if each.is_file())
    whole, rng = path.read_bytes(), random.Random(0)
    path.write_bytes(whole[: len(whole.rstrip(b"\0")) // 2])
    with pytest.raises(DataError, match=f"{path.name} is cut short"):
        convert(published, tmp_path / "out.h5", skip_bad=True)
    for _ in range(5000 if exhaustive else 12):
        data = bytearray(whole)
        data[rng.randrange(len(whole.rstrip(b"\0")))] = rng.randrange(256)
        path.write_bytes(data)
        with contextlib.suppress(DataError):
            convert(path, tmp_path / "out.h5", overwrite=True)


def test_a_shards_members_become_fields(tmp_path, store_path, caplog):
    samples = [
        {"__key__": f"a/{n}", "png": noise(n), "seg.png": noise(n, (8, 10)), "txt": f"猫 {n}", "json": {"x": n / 2}}
        | {"pyd": [n], "depth.npy": noise(n, (8, 10)) / 3}
        for n in (2, 1)
    ]
    convert(path := write_shard(tmp_path / "0.tar", samples), store_path)
    expected = [
        {"image": each["png"], "depth": each["depth.npy"], "seg": each["seg.png"], "text": each["txt"]}
        | {"x": np.float64(each["json"]["x"]), "path": each["__key__"] + ".png"}
        for each in samples
    ]
    assert_same(read_all(store_path), expected)
    assert chunkstore.open(store_path).fields["seg"].role == "mask" and "2 .pyd" in caplog.text
    convert(path, store_path, drop=["depth", "seg", "x"], overwrite=True)
    assert set(read_all(store_path)[0]) == {"image", "text", "path"}


def test_captions_alone_make_a_shard(tmp_path, store_path):
    convert(write_shard(tmp_path / "0.tar", [{"__key__": "0", "png": noise(0), "txt": "A cat"}]), store_path)
    assert column(store_path, "text") == ["A cat"]


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ([("1.cls", b"1")], "sample '1'.*no image"),
        ([("1.png", png_bytes(1)), ("1.json", b"{")], "1.json is not valid JSON"),
        ([("1.png", png_bytes(1)), ("1.cls", b"1"), ("1.json", b'{"label": 2}')], "both 1 and 2"),
        ([("1.png", png_bytes(1)), ("1.cls", b"1")] * 2, "several files of that name"),
    ],
    ids=["no image", "bad JSON", "two labels", "key repeated"],
)
def test_a_bad_sample_of_a_shard_is_named_and_can_be_skipped(tmp_path, store_path, members, message):
    path = write_tar(tmp_path / "0.tar", [("0.png", png_bytes(0)), ("0.cls", b"7\n"), *members])
    with pytest.raises(DataError, match=f"0.tar.*{message}.*--skip-bad"):
        convert(path, store_path)
    convert(path, store_path, skip_bad=True)
    assert column(store_path, "label") == [7]


@pytest.mark.parametrize(
    "names",
    [
        ["cat.0.png", "cat.1.png", "dog.0.png", "dog.1.png"],
        ["a_png.rf.1f.png", "a_png.rf.2e.png", "b_png.rf.3d.png", "b_png.rf.4c.png"],
        ["cat/0.png", "cat/0.txt", "dog/1.png", "dog/1.txt"],
    ],
)
def test_a_packed_folder_is_not_taken_for_a_shard(source, store_path, names):
    convert(write_tar(source / "a.tar", [(name, png_bytes(0)) for name in names]), store_path)
    assert column(store_path, "path") == [name for name in names if name.endswith(".png")]
    with pytest.raises(DataError, match="give it as SOURCE itself"):
        convert(source, store_path, overwrite=True)


def test_parquet_keeps_its_classes_and_its_files(source, store_path):
    convert(make_parquet(source), store_path, keep_encoded=True)
    assert chunkstore.open(store_path).fields["label"].classes == tuple(NAMES)
    stored = b"".join(each.read_bytes() for each in [store_path, *store_path.rglob("*")] if each.is_file())
    assert png_bytes(0) in stored


def test_parquet_columns_equal_what_datasets_reads(datasets, tmp_path, store_path, caplog):
    label, day = datasets.ClassLabel(names=["b", "a"]), datetime.date(2020, 1, 2)
    objects = {"bbox": datasets.List(datasets.List(datasets.Value("float32"))), "category": datasets.List(label)}
    features = {"annotation": datasets.Image(), "fine": label, "objects": objects, "day": datasets.Value("date32")}
    columns = {
        "image": [each | {"path": "../x.png"} for each in files([0, 1])],
        "annotation": files([2, 3], (8, 10)),
        "fine": [1, -1],
        "objects": [{"bbox": [[0, 0.5, 1, 2]], "category": [1]}, {"bbox": [], "category": []}],
        "day": [day, day],
        "blob": [b"a", b"b"],
    }
    path = write_parquet(tmp_path / "0.parquet", columns, features | {"blob": datasets.Value("binary")})
    convert(path, store_path)
    theirs = datasets.Dataset.from_parquet(str(path), cache_dir=str(tmp_path / "cache"))
    for ours, row in zip(read_all(store_path), theirs, strict=True):
        assert_same([ours["image"], ours["annotation"]], [np.asarray(row["image"]), np.asarray(row["annotation"])])
        assert (ours["fine"], ours["fine.valid"], ours["day"]) == (row["fine"], row["fine"] >= 0, "2020-01-02")
        assert {key: ours[f"objects.{key}"].tolist() for key in objects} == row["objects"]
    fields = chunkstore.open(store_path).fields
    assert (fields["annotation"].role, fields["objects.category"].classes) == ("mask", ("b", "a"))
    assert "left out 'blob'" in caplog.text


def test_a_row_with_only_a_path_reaches_nothing(datasets, tmp_path, store_path):
    import pyarrow.parquet

    (outside := tmp_path / "outside.png").write_bytes(png_bytes(1))
    table = pyarrow.table({"img": [*files([0]), {"bytes": None, "path": str(outside)}]})
    pyarrow.parquet.write_table(table, path := tmp_path / "0.parquet")
    with pytest.raises(DataError, match=r"0\.parquet.*row 1 holds only the image's path"):
        convert(path, store_path)
    convert(path, store_path, skip_bad=True, rename="img=image")
    assert_same([each["image"] for each in read_all(store_path)], [noise(0)])


def test_parquet_is_read_once_and_never_held_whole(datasets, tmp_path, monkeypatch):
    import pyarrow.parquet

    table = pyarrow.table({"image": files(range(120), (300, 300))})
    pyarrow.parquet.write_table(table, path := tmp_path / "0.parquet", row_group_size=6)
    sizes, read, peaks = [], spans.OnDisk.read, []
    monkeypatch.setattr(spans.OnDisk, "read", lambda self, at, size: sizes.append(size) or read(self, at, size))
    monkeypatch.setattr(
        "converters.run.make_plan", lambda *_: peaks.append(tracemalloc.get_traced_memory()[1]) or 1 / 0
    )
    tracemalloc.start()
    with pytest.raises(ZeroDivisionError):
        convert(path, tmp_path / "out.h5", shuffle=0)
    tracemalloc.stop()
    size = path.stat().st_size
    assert max(sizes) < size / 15 and sum(sizes) < 1.1 * size and peaks[0] < size / 3


def test_parquet_that_repeats_itself_stops_at_the_limit(datasets, tmp_path, monkeypatch):
    import pyarrow.parquet

    monkeypatch.setattr(spans, "EXPANDED_BYTES", 2**20)
    pyarrow.parquet.write_table(pyarrow.table({"image": [bytes(2**16)] * 200}), path := tmp_path / "0.parquet")
    with pytest.raises(DataError, match=r"0\.parquet expands.*limit is 100 times"):
        convert(path, tmp_path / "out.h5")


def test_versions_of_a_data_set_are_not_mixed(source, store_path):
    for version in ("full", "small"):
        write_parquet(source / version / "train-0.parquet", {"image": files([0])})
    with pytest.raises(DataError, match=r"several folders \(full, small\)"):
        convert(source, store_path)
    convert(source / "full", store_path)
    assert column(store_path, "split") == ["train"]


def test_without_pyarrow_the_error_gives_the_command(source, store_path, monkeypatch):
    (source / "0.parquet").touch()
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(UsageError, match=r"pip install 'chunkstore-loader\[parquet\]'"):
        convert(source, store_path)


def test_breastmnist_equals_what_numpy_reads(shared, store_path):
    convert(path := shared / "layouts/npz/breastmnist.npz", store_path, classes=["malignant", "benign"])
    with np.load(path) as arrays:
        for split in ("train", "val", "test"):
            batch = chunkstore.open(store_path, split=split)[:]
            assert_same(batch["image"], arrays[f"{split}_images"])
            assert_same(batch["label"], arrays[f"{split}_labels"][:, 0].astype(np.int64))
    assert set(batch) == {"image", "label", "split"}


@pytest.mark.parametrize(
    ("options", "shape"), [({}, (8, 10, 3)), ({"mode": "L"}, (8, 10)), ({"axes": "image=ZYX"}, (8, 10, 3))]
)
def test_an_npz_is_kept_as_npy_files_and_appends_to_them(source, store_path, options, shape):
    convert(path := make_npz(source), store_path, keep_encoded=True, split="test", **options)
    convert(path, store_path, keep_encoded=True, split="train", append=True, **options)
    assert_same([np.load(io.BytesIO(each["image"])) for each in plain_samples(store_path)], [*map(noise, range(6))])
    assert np.shape(column(store_path, "image")) == (6, *shape)


@pytest.mark.parametrize("keep_encoded", [False, True])
def test_several_npz_files_make_one_store(source, store_path, keep_encoded):
    for number in range(2):
        np.savez(source / f"{number}.npz", images=noise(number)[None], labels=[number])
    convert([source / "1.npz", source / "0.npz"], store_path, keep_encoded=keep_encoded)
    assert_same(read_all(store_path), [{"image": noise(number), "label": np.int64(number)} for number in (1, 0)])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": np.zeros((2, 4, 4))}, "holds a, and no arrays such as images"),
        ({"train_images": np.array([{}, {}])}, "holds object"),
        ({"train_images": np.zeros((2, 4, 4)), "train_labels": np.zeros(3)}, "not labels for 2 images"),
        ({"train_images": np.zeros((2, 4, 4)), "val_images": np.zeros((2, 5, 4))}, "convert each with --split"),
    ],
)
def test_other_npz_files_are_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(DataError, match=message):
        convert(tmp_path / "a.npz", tmp_path / "out.h5")
