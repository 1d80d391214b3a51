"""`chunkstore export`, and converting its folder back."""

import json

import numpy as np
import pytest
import tifffile
from PIL import Image
from samples import assert_same, lower_limit, read_all, write, write_every_kind

import chunkstore
from chunkstore import Field
from chunkstore.exporting import large
from converters import convert


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "my files"


@pytest.fixture
def round_trip(cli, folder):
    def run(store, *options):
        exported = cli("export", store, folder, *options)
        assert exported.status == 0, exported.err
        restored = cli("convert", folder, new := f"{folder}.restored.h5")
        assert restored.status == 0 and "passed over" not in restored.err, restored.err
        assert_same(read_all(new), read_all(store))
        exported.fields = chunkstore.open(new).fields
        return exported

    return run


def names_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


@pytest.mark.one_backend
def test_every_kind_of_field_comes_back(store_path, round_trip):
    result = round_trip(write_every_kind(store_path, range(12), compression="zstd"))
    assert result.fields == chunkstore.open(store_path).fields | {"fixed": Field("float32", (5, 7))} and not result.err


@pytest.mark.slow
@pytest.mark.one_backend
def test_encoded_images_come_back_byte_for_byte(shared, tmp_path, store_path, folder, round_trip):
    convert(shared / "coco", whole := tmp_path / "coco.h5", keep_encoded=True)
    chunkstore.open(whole).subset(slice(0, 4)).save(store_path)
    assert round_trip(store_path).fields == chunkstore.open(store_path).fields
    for path in chunkstore.open(store_path).column("path"):
        assert (folder / path).read_bytes() == (shared / "coco" / path).read_bytes()


@pytest.mark.parametrize(
    ("dtype", "shape", "axes", "suffix"),
    [
        ("uint16", (5, 6), "YX", ".png"),
        ("uint8", (5, 6, 4), "YXC", ".png"),
        ("float32", (5, 6, 3), "YXC", ".tif"),
        ("int16", (3, 5, 4), "ZYX", ".tif"),
        ("uint16", (2, 5, 6), "CYX", ".tif"),
        ("uint8", (2, 3, 5, 6, 7), "TZYXC", ".tif"),
        ("bool", (5, 6), "YX", ".tif"),
        ("uint8", (5, 6, 1), "YXC", None),
        ("complex64", (5, 6, 7), None, ".npy"),
    ],
)
def test_the_format_holds_the_dtype_and_axes(tmp_path, folder, round_trip, dtype, shape, axes, suffix):
    images = np.random.default_rng(0).integers(250, size=(2, *shape)).astype(dtype)
    store = write(tmp_path / "a.h5", {"image": images}, {"image": Field(dtype, shape, axes=axes)})
    assert round_trip(store).fields == chunkstore.open(store).fields
    read = {".png": lambda path: np.asarray(Image.open(path)), ".tif": tifffile.imread, ".npy": np.load}
    if suffix:
        assert np.array_equal(read[suffix](folder / f"1{suffix}"), images[1])


@pytest.mark.one_backend
def test_masks_classes_and_missing_values_come_back(store_path, folder, round_trip):
    fields = {
        "photo": Field("uint8", (4, 5), "image"),
        "mask": Field("uint16", (4, 5)),
        "path": Field("text"),
        "name": Field("text"),
        "label": Field("text"),
        "kind": Field("int8", classes=["z", "unused", "7"]),
        "kind.valid": Field("bool"),
        "colour": Field("int64", (None,), classes=["red", "blue"]),
        "score": Field("float32"),
    }
    images = np.arange(60).reshape(3, 4, 5)
    batch = {"photo": images, "mask": images * 300, "path": ["a/b.1.png", "a/b.2.png", "c.jpg"]}
    batch |= {"name": ["\ud800", "\u2028", "007"], "label": ["x", "y", ""], "colour": [[1], [], [0, 1]]}
    batch |= {"kind": [2, -1, 0], "kind.valid": [True, False, True], "score": np.float32([0.1, np.nan, 3])}
    assert round_trip(write(store_path, batch, fields), "--as", "tiff").fields == chunkstore.open(store_path).fields
    assert tifffile.imread(folder / "mask/a_b_2.tif").tolist() == batch["mask"][1].tolist()
    assert json.loads((folder / "labels.jsonl").read_bytes().splitlines()[0])["kind"] == "7"


def test_options_add_to_those_of_an_export_which_cannot_choose_how_a_conversion_runs(tmp_path, folder, cli):
    fields = {"image": Field("uint8", (4, 4)), "kind": Field("int8", classes=["b", "a"]), "age": Field("int16")}
    batch = {"image": np.zeros((2, 4, 4), "u1"), "kind": [1, 0], "age": [3, 4]}
    cli("export", write(tmp_path / "a.h5", batch, fields, compression="gzip"), folder)
    convert(folder, new := tmp_path / "new.h5", resize=2, drop=["kind", "original_size"])
    assert chunkstore.open(new).fields.keys() == {"image", "age"} and chunkstore.open(new)[0]["image"].shape == (2, 2)
    described = json.loads(cli("inspect", new, "--json").out)
    assert (described["compression"], described["fields"]["age"]["dtype"]) == ("gzip", "int16")
    (folder / "chunkstore-export.json").write_text('{"labels": "labels.jsonl", "overwrite": true}')
    assert "exists" in cli("convert", folder, new).err
    (folder / "chunkstore-export.json").write_text("[")
    assert "is damaged" in cli("convert", folder, new).err


def test_a_stored_path_is_only_text(tmp_path, folder, round_trip):
    paths = [str(tmp_path / "outside.png"), "../up.png", "a.png", "a.png", "A.PNG", "a.png/b.png", "..\\w.png"]
    paths += ["", ".hidden/x.png", "nul.png", "a\0\x1b\n.png", "é" * 400, "labels.jsonl/c.png", "s.zarr/d.png"]
    images = np.arange(len(paths) * 4, dtype="uint8").reshape(-1, 2, 2)
    result = round_trip(write(tmp_path / "a.h5", {"image": images, "path": paths}))
    assert "13 of the stored paths" in result.err
    assert len({name.lower() for name in names_in(folder)}) == len(paths) + 2
    assert sorted(each.name for each in tmp_path.iterdir()) == ["a.h5", "my files", "my files.restored.h5"]


def test_folders_named_as_splits_change_neither_the_fields_nor_the_order(tmp_path, round_trip):
    paths = ["val/b.png", "Train/a.png", "val/a.png"]
    round_trip(write(tmp_path / "a.h5", {"image": np.arange(12, dtype="uint8").reshape(3, 2, 2), "path": paths}))


@pytest.mark.one_backend
def test_nifti_keeps_its_affine(source, store_path, folder, round_trip):
    nibabel = pytest.importorskip("nibabel")
    affine = np.array([[0, -0.7, 0, 10], [1.5, 0, 0, -20], [0, 0, 3, 5], [0, 0, 0, 1]], "float32")
    volume = np.arange(120, dtype="int16").reshape(4, 5, 6)
    nibabel.save(nibabel.Nifti1Image(volume, affine), source / "scan.nii")
    nibabel.save(nibabel.Nifti1Image(np.uint8(volume > 50), affine), source / "seg.nii.gz")
    convert(source, store_path, image="image=*.nii", mask="mask=*.nii.gz")
    assert not round_trip(store_path).err
    exported = nibabel.load(folder / "image/scan.nii.gz")
    assert np.array_equal(exported.affine, affine) and np.array_equal(exported.dataobj, volume)


def test_any_volume_can_be_nifti(tmp_path, round_trip):
    fields = {"image": Field("uint8", (2, 3, 4), axes="ZYX")}
    round_trip(write(tmp_path / "a.h5", {"image": np.arange(48).reshape(2, 2, 3, 4)}, fields), "--as", "nifti")


def test_what_cannot_be_done_is_refused_before_anything_is_written(tmp_path, folder, cli):
    store = write(tmp_path / "a.h5", {"image": np.zeros((1, 3, 3), "float32")})
    result = cli("export", store, folder, "--as", "png")
    assert result.status == 2 and "float32" in result.err and not folder.exists()
    folder.mkdir()
    (folder / ".keep").touch()
    assert "not empty" in cli("export", store, folder).err and names_in(folder) == [".keep"]


@pytest.mark.parametrize(
    ("dtype", "shape", "axes"),
    [
        ("uint8", (150, 410, 3), "YXC"),
        ("uint16", (40, 1900), "YX"),
        ("bool", (301, 403), "YX"),
        ("float32", (70, 20, 35), "ZYX"),
        ("int16", (2, 3, 70, 45, 7), "TZYXC"),
    ],
)
@pytest.mark.one_backend
def test_an_image_over_the_limit_becomes_a_tiled_tiff(store_path, folder, cli, monkeypatch, dtype, shape, axes):
    pixels = np.random.default_rng(0).integers(0, 9, shape).astype(dtype)
    small = pixels[tuple(slice(None if axis == "C" else 6) for axis in axes)]
    field = Field(dtype, [size if axis == "C" else None for axis, size in zip(axes, shape, strict=True)], axes=axes)
    lower_limit(monkeypatch, 40_000)
    monkeypatch.setattr(large, "TILE_SIDE", 32)
    with chunkstore.Writer(store_path, {"image": field}) as writer:
        writer.extend([{"image": pixels}, {"image": small}])
    cli("export", store_path, folder)
    with tifffile.TiffFile(folder / "0.tif") as file:
        assert file.pages[0].is_tiled
        assert_same(file.asarray(), pixels)
    convert(folder, new := f"{folder}.h5")
    monkeypatch.undo()
    assert_same(chunkstore.open(new)[:]["image"], [pixels, small])


@pytest.mark.parametrize(
    ("shape", "axes", "options", "message"),
    [((300, 400), "YX", ["--as", "png"], "use --as tiff"), ((300, 20, 20), "YXZ", [], "cannot hold its axes")],
)
@pytest.mark.one_backend
def test_no_other_format_takes_an_image_over_the_limit(
    store_path, folder, cli, monkeypatch, shape, axes, options, message
):
    lower_limit(monkeypatch, 40_000)
    with chunkstore.Writer(store_path, {"image": Field("uint8", shape, axes=axes)}) as writer:
        writer.append({"image": np.ones(shape, np.uint8)})
    result = cli("export", store_path, folder, *options)
    assert result.status and "'image' of sample 0" in result.err and message in " ".join(result.err.split())
