"""What a release promised still holds.

The files in `fixtures/` were written once, by the first release of each format version. Never regenerate them.
"""

import inspect
import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
import typer
from PIL import Image
from samples import COMPRESSIONS, assert_same, every_kind, large_volume, manifest_of, read_all, write, write_every_kind

import chunkstore
import converters
from chunkstore import Loader, transforms
from chunkstore.cli.app import _app

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def version_1(tmp_path):
    with tarfile.open(FIXTURES / "version-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


@pytest.mark.parametrize("suffix", [".h5", ".zarr"])
@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_version_1_stores_open_whole_and_can_be_added_to(version_1, cli, compression, suffix):
    path = version_1 / f"{compression}{suffix}"
    assert_same(read_all(path), [every_kind(number) for number in range(20)])
    assert chunkstore.open(path).fields["label"].classes == ("cat", "dog", "猫")
    write_every_kind(path, [20], mode="a")
    assert_same(read_all(path), [every_kind(number) for number in range(21)])
    assert cli("verify", path).status == 0
    assert manifest_of(path)["version"] == 3


@pytest.mark.parametrize("suffix", [".h5", ".zarr"])
def test_version_2_stores_open_whole_and_can_be_added_to(tmp_path, cli, suffix):
    with tarfile.open(FIXTURES / "version-2.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    path = tmp_path / f"volumes{suffix}"
    assert manifest_of(path)["version"] == 2
    assert_same(read_all(path), [large_volume(number) for number in range(2)])
    write(path, [large_volume(2)], mode="a")
    assert_same(read_all(path), [large_volume(number) for number in range(3)])
    assert cli("verify", path).status == 0


@pytest.mark.parametrize("suffix", [".h5", ".zarr"])
def test_version_1_encoded_and_tiled_images_open(version_1, suffix):
    assert_same(
        [sample["image"] for sample in read_all(version_1 / f"encoded{suffix}")],
        [every_kind(n)["image"] for n in range(2)],
    )
    assert_same(
        read_all(version_1 / f"tiled{suffix}")[0]["image"],
        np.add.outer(np.arange(801) // 50, np.arange(703) // 50).astype("uint16"),
    )


@pytest.mark.parametrize("suffix", [".h5", ".zarr"])
def test_saved_loader_states_carry_on_where_they_stopped(version_1, suffix):
    for saved in json.loads((FIXTURES / "loader-states.json").read_bytes()):
        loader = Loader(
            version_1 / f"zstd{suffix}",
            4,
            saved["shuffle"],
            fields=["fixed"],
            transforms=[lambda s, rng: s | {"draw": rng.random()}],
        )
        loader.load_state_dict(saved["state"])
        assert [[batch["fixed"][:, 0, 0].tolist(), batch["draw"].tolist()] for batch in loader] == saved["rest"]


@pytest.fixture
def converted(tmp_path, monkeypatch):
    """Stores that version 2 converted from `first/` and appended `second/` to. `later/` has more of each source."""
    with tarfile.open(FIXTURES / "converted.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("recorded.json").read_bytes())


def pixels_of(source, dataset):
    files = [next(Path().glob(f"*/{source}/{path}")) for path in dataset.column("path")]
    return np.stack([Image.open(file) for file in files])


@pytest.mark.parametrize("suffix", [".h5", ".zarr"])
@pytest.mark.parametrize(
    ("name", "source", "options", "added"),
    [
        ("pets", "pets", [], 12),
        ("table", "table", [], 12),
        ("people", "people", [], 3),
        ("encoded", "people", ["--keep-encoded"], 3),
    ],
)
def test_converted_stores_open_verify_and_take_appends(converted, cli, name, source, options, added, suffix):
    path = Path(name + suffix)
    before = read_all(path)
    assert cli("verify", path).status == 0
    assert cli("convert", f"later/{source}", path, "--append", *options).status == 0
    assert cli("verify", path).status == 0
    assert_same(read_all(path)[:-added], before)
    with chunkstore.open(path) as dataset:
        assert_same(np.stack(dataset.column("image")), pixels_of(source, dataset))
        if source == "people":
            assert [np.ravel(each).tolist() for each in dataset.column("keypoints")] == [[4, 2, 2, 8, 6, 1]] * 9


@pytest.mark.parametrize("suffix", [".h5", ".zarr"])
def test_a_store_with_missing_labels_marks_them_after_an_append(converted, suffix):
    converters.convert("later/table", f"table{suffix}", append=True)
    numbers, samples = np.arange(48), chunkstore.open(f"table{suffix}")[:]
    for name, values, is_missing in (
        ("label", numbers**2 % 3, numbers % 7 == 2),
        ("age", numbers + 20, numbers % 5 == 1),
        ("healthy", numbers % 2 == 0, numbers % 6 == 3),
    ):
        assert_same(samples[f"{name}.valid"], ~is_missing)
        assert samples[name][~is_missing].tolist() == values[~is_missing].tolist()


@pytest.mark.parametrize("suffix", [".h5", ".zarr"])
def test_a_resized_store_never_holds_keypoints_in_two_scales(converted, cli, suffix):
    def append(name, *options):
        return cli("convert", "later/people", name + suffix, "--append", "--resize", "4x8", *options)

    assert append("resized-labels").status == 0
    refusal = append("resized").err
    assert "convert STORE NEW --resize" in refusal and "--source-pixels keypoints" in refusal
    assert cli("convert", f"resized{suffix}", f"anew{suffix}", "--resize", "4x8").status == 0
    assert append("anew").status == append("resized", "--source-pixels", "keypoints").status == 0
    halved = [2, 1, 2, 4, 3, 1]
    for name, points in (("resized", [4, 2, 2, 8, 6, 1]), ("resized-labels", halved), ("anew", halved)):
        assert cli("verify", name + suffix).status == 0
        with chunkstore.open(name + suffix) as dataset:
            assert [np.ravel(each).tolist() for each in dataset.column("keypoints")] == [points] * 9
            assert [each.tolist() for each in dataset.column("boxes")] == [[[1, 1, 4, 2]]] * 9


@pytest.mark.parametrize("suffix", [".h5", ".zarr"])
def test_converted_stores_split_as_they_did_also_after_an_append(converted, suffix):
    for is_appended in (False, True):
        for case in converted["splits"]:
            dataset = chunkstore.open(case["store"] + suffix, split=case["split"] or "all")
            found = {
                "fractions": dataset.split([0.6, 0.25, 0.15], 4, **case["way"]),
                "counts": dataset.split([len(dataset) * 2 // 3, len(dataset) // 3], 4, **case["way"]),
                "folds": [validation for _, validation in dataset.folds(3, 4, **case["way"])],
            }
            for kind, parts in found.items():
                assert [part.indices[part.indices < 36].tolist() for part in parts] == case[kind]
            assert (dataset.indices.max() >= 36) == is_appended
        for store in () if is_appended else ("pets", "table"):
            converters.convert(f"later/{store}", store + suffix, append=True)


@pytest.mark.parametrize("suffix", [".h5", ".zarr"])
def test_a_converted_store_keeps_its_splits_apart_and_resumes_over_them(converted, suffix):
    with pytest.raises(chunkstore.UsageError, match="would mix the splits 'train' and 'test'"):
        Loader(f"pets{suffix}", 4, True)
    for saved in converted["states"]:
        loader = Loader(f"pets{suffix}", 4, True, split=saved["split"] or "all")
        loader.load_state_dict(saved["state"])
        assert [batch["path"] for batch in loader] == saved["rest"]


def described(name, value):
    if not callable(value):
        return [name]
    parameters = [
        each.replace(annotation=inspect.Parameter.empty) for each in inspect.signature(value).parameters.values()
    ]
    return [f"{name}{inspect.Signature([each for each in parameters if each.name != 'self' and each.name[0] != '_'])}"]


def public_surface():
    lines = []
    for module in (chunkstore, transforms, converters):
        for name in module.__all__:
            value = getattr(module, name)
            hides_constructor = name.endswith("Error") or name in (
                "Dataset",
                "ChannelsFirst",
                "RandomRotate90",
                "InstanceMasks",
            )
            lines += described(f"{module.__name__}.{name}", None if hides_constructor else value)
            if inspect.isclass(value) and not name.endswith("Error"):
                for member in [*dir(value), *getattr(value, "__dataclass_fields__", ())]:
                    if not member.startswith("_"):
                        lines += described(f"{module.__name__}.{name}.{member}", getattr(value, member, None))
    for name, command in typer.main.get_command(_app()).commands.items():
        lines.append(
            f"chunkstore {name} {' '.join(option for parameter in command.params for option in parameter.opts)}"
        )
    return lines


def test_public_names_and_signatures_are_pinned():
    pinned = [line for path in (FIXTURES / "public-surface").iterdir() for line in path.read_text().splitlines()]
    assert sorted(public_surface()) == sorted(pinned)
