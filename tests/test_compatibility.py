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
