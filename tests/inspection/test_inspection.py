import json
import subprocess
import sys

import h5py
import numpy as np
import pytest
import tifffile
from PIL import Image
from samples import write, write_every_kind

from converters import convert


def described(cli, *arguments):
    return json.loads(cli("inspect", *arguments, "--json").out, parse_constant=pytest.fail)


def test_every_field_is_described(store_path, cli):
    write_every_kind(store_path, range(40), compression="zstd")
    store = described(cli, store_path)
    assert (store["backend"], store["length"]) == ("zarr" if store_path.is_dir() else "hdf5", 40)
    image = store["fields"]["image"]
    assert [image[key] for key in ("dtype", "shape", "min_shape", "max_shape", "codec")] == [
        "uint16",
        [None, None, 3],
        [20, 30, 3],
        [26, 34, 3],
        "zstd",
    ]
    assert store["fields"]["label"]["classes"] == ["cat", "dog", "猫"] and store["fields"]["fixed"]["chunks"] == [
        117,
        5,
        7,
    ]
    if store_path.is_dir():
        assert image["stored_bytes"] == sum(
            each.stat().st_size for each in store_path.glob("image/*/c/**/*") if each.is_file()
        )
    else:
        with h5py.File(store_path) as file:
            assert image["stored_bytes"] == sum(each.id.get_storage_size() for each in file["image"].values())
    table = cli("inspect", store_path).out
    assert all(part in table for part in ("(20..26, 30..34, 3)", "uint16", "zstd", "(117, 5, 7)", "KiB", "2=猫"))


INSPECT_EACH = """
import contextlib, sys
from chunkstore.cli import main
for path in sys.argv[1:]:
    sys.argv[1:] = "inspect", path
    with contextlib.suppress(SystemExit):
        main()
print(*sys.modules)
"""


def test_inspect_loads_no_image_codec_or_framework(tmp_path):
    paths = [write_every_kind(tmp_path / name, range(3), compression="zstd") for name in ("a.h5", "b.zarr")]
    words = subprocess.check_output([sys.executable, "-c", INSPECT_EACH, *paths], text=True).split()
    assert {"HDF5,", "Zarr,", "typer"} <= set(words)
    assert not set(words) & {"imagecodecs", "PIL", "tifffile", "simplejpeg", "torch"}


def test_every_public_file_can_be_described_without_reading_its_data(shared, cli):
    for path in [
        *(each for each in (shared / "hdf5").rglob("*") if each.is_file() and h5py.is_hdf5(each)),
        shared / "zarr/ome-6001240.zarr",
    ]:
        assert cli("inspect", path).status == 0 and described(cli, path)["arrays"]
    master = next((shared / "hdf5/nexus").glob("*.nxs"))
    array = described(cli, master, "--stats")["arrays"]["/entry/data/data"]
    assert (array["dtype"], array["shape"]) == ("int64", [488, 4362, 4148]) and "missing" in array["advice"][0]
    assert '@NX_class = "NXentry"' in cli("inspect", master).out


def test_slow_and_badly_chunked_arrays_come_with_advice(tmp_path, cli):
    images = np.zeros((200, 64, 64), np.uint16)
    with h5py.File(tmp_path / "plain.h5", "w") as file:
        file.create_dataset("good", data=images, chunks=(1, 64, 64), compression="gzip")
        file.create_dataset("spanning", data=images, chunks=(100, 8, 8), compression="gzip")
        file.create_dataset("slow", data=images, chunks=(1, 64, 64), compression="lzf")
        file["loop"], file.attrs["note"], file.attrs["odd"] = file["/"], "\x1b[31m[red]", np.array([np.nan, 1])
    arrays = described(cli, tmp_path / "plain.h5")["arrays"]
    assert arrays["/good"]["advice"] == [] and arrays["/good"]["compression_ratio"] > 50
    assert 'shuffle="block"' in arrays["/spanning"]["advice"][0] and "lzf" in arrays["/slow"]["advice"][0]
    assert "\x1b" not in cli("inspect", tmp_path / "plain.h5").out


@pytest.mark.one_backend
def test_statistics_match_numpys(store_path, cli, monkeypatch):
    monkeypatch.setattr("chunkstore.datasets.statistics.RUN_BYTES", 20_000)
    rng = np.random.default_rng(0)
    images, offset = rng.integers(0, [100, 1000, 4096], (50, 40, 40, 3), np.uint16), 1e9 + rng.random(50)
    offset[:3] = np.nan, np.nan, np.inf
    counts = {"n": np.arange(50) - 8, "n.valid": np.arange(50) > 0}
    write(store_path, {"image": images, "offset": offset, "label": np.arange(50) % 3 * 5, **counts})
    stats = {name: field["stats"] for name, field in described(cli, store_path, "--stats")["fields"].items()}
    for key, function in (("min", np.min), ("max", np.max), ("mean", np.mean), ("std", np.std)):
        assert stats["image"][key] == pytest.approx(function(images, axis=(0, 1, 2)), rel=1e-12)
        assert stats["offset"][key] == pytest.approx([function(offset[3:])], rel=1e-6)
    assert (stats["image"]["bits_used"], stats["offset"]["nan_count"], stats["offset"]["inf_count"]) == (12, 2, 1)
    assert stats["label"]["class_counts"] == {"0": 17, "5": 17, "10": 16} and stats["n"]["min"] == [-7]


def test_a_12_bit_camera_uses_12_bits(shared, tmp_path, cli):
    convert(shared / "camera12", tmp_path / "store.h5", keep_encoded=True)
    stats = described(cli, tmp_path / "store.h5", "--stats")["fields"]["image"]["stats"]
    pixels = np.concatenate([tifffile.imread(file).ravel() for file in (shared / "camera12").glob("*.tif")])
    assert stats["bits_used"] == 12 and stats["std"] == pytest.approx([pixels.std()])


def first_cell(cli, path, out, *options):
    assert cli("preview", path, "-o", out, *options).status == 0
    return np.asarray(Image.open(out))[6:262, 6:262].astype(int)


def is_coloured(pixels):
    return np.ptp(pixels, axis=-1) > 20


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
@pytest.mark.one_backend
def test_a_preview_stretches_a_dim_image_and_draws_masks_and_boxes(store_path, tmp_path, cli, dtype):
    image, mask = np.tile(np.arange(64), (64, 1)).astype(dtype), np.zeros((64, 64), np.uint8)
    mask[40:60, 20:40] = 3
    write(store_path, [{"image": image, "mask": mask, "boxes": [[8.0, 8, 16, 16]], "label": 1}])
    cell = first_cell(cli, store_path, tmp_path / "grid.png")
    assert cell[0, 0].max() < 10 and cell[0, -1].min() > 245
    assert is_coloured(cell[200, 120]) and is_coloured(cell[32, 64]) and not is_coloured(cell[64, 64])
    assert first_cell(cli, store_path, tmp_path / "grid.png", "--field", "mask")[0, -1].max() == 0
    assert cli("preview", store_path, "-o", tmp_path / "grid.png", "--field", "label").status == 2


def test_another_tools_file_can_be_previewed_and_verified(shared, tmp_path, cli):
    for path in (
        next((shared / "hdf5/ebsd").glob("*.h5")),
        shared / "zarr/ome-6001240.zarr",
        next((shared / "hdf5/tomopy").glob("*.h5")),
    ):
        assert np.ptp(first_cell(cli, path, tmp_path / "grid.png")) > 50
        assert cli("verify", path).status == 0
