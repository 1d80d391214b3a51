"""float16 and bfloat16, from `Cast` or from a function."""

import numpy as np
import pytest
from samples import write

from chunkstore import ChunkstoreError, Loader
from chunkstore.transforms import Cast, ChannelsFirst

torch = pytest.importorskip("torch")

IMAGES = np.random.default_rng(0).normal(0, 99, (4, 5, 6)).astype(np.float32)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write(tmp_path_factory.mktemp("halves") / "store.h5", {"image": IMAGES})


def in_bfloat16(sample, rng):
    return {"image": torch.from_numpy(sample["image"]).bfloat16()}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", torch.bfloat16])
def test_floats_are_rounded_as_torch_rounds_them(path, dtype):
    (batch,) = Loader(path, 4, transforms=[Cast({"image": dtype})], to="torch")
    expected = torch.from_numpy(IMAGES).to(torch.float16 if dtype == "float16" else torch.bfloat16)
    torch.testing.assert_close(batch["image"], expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    "options", [{}, {"processes": True, "num_workers": 1}, {"ragged": {"image": "pad"}, "fill": 2}]
)
def test_a_function_may_return_bfloat16(path, options):
    (batch,) = Loader(path, 4, transforms=[in_bfloat16], to="torch", **options)
    torch.testing.assert_close(batch["image"], torch.from_numpy(IMAGES).bfloat16(), rtol=0, atol=0)


def test_bfloat16_can_be_cast_back(path):
    (batch,) = Loader(path, 4, transforms=[in_bfloat16, Cast({"image": "float32"}), ChannelsFirst()])
    np.testing.assert_array_equal(batch["image"][:, 0], torch.from_numpy(IMAGES).bfloat16().float())


@pytest.mark.parametrize(("value", "dtype"), [(np.int16(257), "bfloat16"), (3.4e38, "bfloat16"), (7e4, "float16")])
def test_integers_are_not_rounded_and_nothing_overflows(value, dtype):
    with pytest.raises(ChunkstoreError, match=f"does not fit {dtype}"):
        Cast({"x": dtype})({"x": np.array([0, value])}, None)


def test_built_ins_after_bfloat16_are_refused(path):
    with pytest.raises(ChunkstoreError, match="not bfloat16"):
        list(Loader(path, 4, transforms=[Cast({"image": "bfloat16"}), ChannelsFirst()]))
