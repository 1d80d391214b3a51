"""What a release promised still holds.

The files in `fixtures/` were written once, by the first release of each format version. Never regenerate them.
"""

import inspect
import json
import shutil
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


def pytest_generate_tests(metafunc):
    """What a store's values mean does not depend on its backend, so one stands for both unless --exhaustive."""
    if "any_suffix" in metafunc.fixturenames:
        metafunc.parametrize("any_suffix", [".h5", ".zarr"] if metafunc.config.getoption("--exhaustive") else [".h5"])


def unpack(name, folder):
    with tarfile.open(FIXTURES / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def copy(path, folder):
    return Path((shutil.copytree if path.is_dir() else shutil.copyfile)(path, folder / path.name))


@pytest.fixture(scope="module")
def version_1(tmp_path_factory):
    return unpack("version-1", tmp_path_factory.mktemp("version-1"))


@pytest.mark.parametrize("suffix", [".h5", ".zarr"])
@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_version_1_stores_open_whole_and_can_be_added_to(version_1, tmp_path, cli, compression, suffix):
    path = copy(version_1 / f"{compression}{suffix}", tmp_path)
    assert_same(read_all(path), [every_kind(number) for number in range(20)])
    assert chunkstore.open(path).fields["label"].classes == ("cat", "dog", "猫")
    write_every_kind(path, [20], mode="a")
    assert_same(read_all(path), [every_kind(number) for number in range(21)])
    assert cli("verify", path).status == 0
    assert manifest_of(path)["version"] == 3


@pytest.mark.parametrize("suffix", [".h5", ".zarr"])
def test_version_2_stores_open_whole_and_can_be_added_to(tmp_path, cli, suffix):
    path = unpack("version-2", tmp_path) / f"volumes{suffix}"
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


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """Stores that version 2 converted from `first/` and appended `second/` to. `later/` has more of each source."""
    return unpack("converted", tmp_path_factory.mktemp("converted"))


@pytest.fixture
def take(converted, tmp_path, monkeypatch):
    """Copies stores into the working folder, which also has their sources."""
    monkeypatch.chdir(tmp_path)
    for name in ("first", "second", "later"):
        Path(name).symlink_to(converted / name)
    return lambda name: copy(converted / name, Path())


@pytest.fixture(scope="module")
def recorded(converted):
    return json.loads((converted / "recorded.json").read_bytes())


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
def test_converted_stores_open_verify_and_take_appends(take, cli, name, source, options, added, suffix):
    path = take(name + suffix)
    before = read_all(path)
    assert cli("verify", path).status == 0
    assert cli("convert", f"later/{source}", path, "--append", *options).status == 0
    assert cli("verify", path).status == 0
    assert_same(read_all(path)[:-added], before)
    with chunkstore.open(path) as dataset:
        assert_same(np.stack(dataset.column("image")), pixels_of(source, dataset))
        if source == "people":
            assert [np.ravel(each).tolist() for each in dataset.column("keypoints")] == [[4, 2, 2, 8, 6, 1]] * 9


def test_a_store_with_missing_labels_marks_them_after_an_append(take, any_suffix):
    converters.convert("later/table", take(f"table{any_suffix}"), append=True)
    numbers, samples = np.arange(48), chunkstore.open(f"table{any_suffix}")[:]
    for name, values, is_missing in (
        ("label", numbers**2 % 3, numbers % 7 == 2),
        ("age", numbers + 20, numbers % 5 == 1),
        ("healthy", numbers % 2 == 0, numbers % 6 == 3),
    ):
        assert_same(samples[f"{name}.valid"], ~is_missing)
        assert samples[name][~is_missing].tolist() == values[~is_missing].tolist()


@pytest.mark.slow
def test_a_resized_store_never_holds_keypoints_in_two_scales(take, cli, any_suffix):
    def append(name, *options):
        return cli("convert", "later/people", name + any_suffix, "--append", "--resize", "4x8", *options)

    take(f"resized{any_suffix}"), take(f"resized-labels{any_suffix}")
    assert append("resized-labels").status == 0
    refusal = append("resized").err
    assert "convert STORE NEW --resize" in refusal and "--source-pixels keypoints" in refusal
    assert cli("convert", f"resized{any_suffix}", f"anew{any_suffix}", "--resize", "4x8").status == 0
    assert append("anew").status == append("resized", "--source-pixels", "keypoints").status == 0
    halved = [2, 1, 2, 4, 3, 1]
    for name, points in (("resized", [4, 2, 2, 8, 6, 1]), ("resized-labels", halved), ("anew", halved)):
        assert cli("verify", name + any_suffix).status == 0
        with chunkstore.open(name + any_suffix) as dataset:
            assert [np.ravel(each).tolist() for each in dataset.column("keypoints")] == [points] * 9
            assert [each.tolist() for each in dataset.column("boxes")] == [[[1, 1, 4, 2]]] * 9


def test_converted_stores_split_as_they_did_also_after_an_append(take, recorded, any_suffix):
    take(f"pets{any_suffix}"), take(f"table{any_suffix}")
    for is_appended in (False, True):
        for case in recorded["splits"]:
            dataset = chunkstore.open(case["store"] + any_suffix, split=case["split"] or "all")
            found = {
                "fractions": dataset.split([0.6, 0.25, 0.15], 4, **case["way"]),
                "counts": dataset.split([len(dataset) * 2 // 3, len(dataset) // 3], 4, **case["way"]),
                "folds": [validation for _, validation in dataset.folds(3, 4, **case["way"])],
            }
            for kind, parts in found.items():
                assert [part.indices[part.indices < 36].tolist() for part in parts] == case[kind]
            assert (dataset.indices.max() >= 36) == is_appended
        for store in () if is_appended else ("pets", "table"):
            converters.convert(f"later/{store}", store + any_suffix, append=True)


def test_a_converted_store_keeps_its_splits_apart_and_resumes_over_them(converted, recorded, any_suffix):
    path = converted / f"pets{any_suffix}"
    with pytest.raises(chunkstore.UsageError, match="would mix the splits 'train' and 'test'"):
        Loader(path, 4, True)
    for saved in recorded["states"]:
        loader = Loader(path, 4, True, split=saved["split"] or "all")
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
