"""No value changes on its way into a framework. Each test skips where its framework is absent."""

import gc

import numpy as np
import pytest
from samples import assert_same, ids_of, numbered, write, write_every_kind

import chunkstore
from chunkstore import ChunkstoreError, Loader
from chunkstore.transforms import Cast, RandomFlip

EDGES = {
    "bool": [True, False],
    "uint8": [0, 255],
    "uint16": [1, 1000, 16256, 65535],
    "uint32": [0, 2**32 - 1],
    "uint64": [0, 2**64 - 1],
    "int64": [-(2**63), 2**63 - 1],
    "float16": [0.5, 65504],
    "float64": [0.1, 1e300],
}


def batch_of(tmp_path, dtype, values, **options):
    path = write(tmp_path / "store.h5", {"x": np.array(values, dtype)}, mode="w")
    return next(iter(Loader(path, len(values), **options)))["x"]


@pytest.mark.parametrize("framework", ["torch", "tensorflow"])
@pytest.mark.parametrize("dtype", EDGES)
def test_every_dtype_arrives_unchanged(tmp_path, framework, dtype):
    pytest.importorskip(framework)
    assert_same(
        batch_of(tmp_path, dtype, EDGES[dtype], to=framework, device="cpu").numpy(), np.array(EDGES[dtype], dtype)
    )


@pytest.mark.parametrize(
    ("framework", "tensor"), [("torch", "Tensor"), ("tensorflow", "Tensor"), ("jax", "Array"), ("paddle", "Tensor")]
)
def test_every_framework_takes_lists_text_and_awkward_arrays(store_path, framework, tensor):
    tensor = getattr(pytest.importorskip(framework), tensor)

    def awkward(sample, rng):
        return sample | {"image": sample["image"].astype(">u2")[::-1]}

    options = {"seed": 0, "ragged": "list", "transforms": [RandomFlip(), awkward]}
    (batch,) = Loader(write_every_kind(store_path, range(4)), 4, to=framework, **options)
    (plain,) = Loader(store_path, 4, **options)
    for found, expected in zip(batch["image"], plain["image"], strict=True):
        assert isinstance(found, tensor) and np.asarray(found).tolist() == expected.tolist()
        assert np.asarray(found).dtype == ("int32" if framework == "paddle" else "uint16")
    assert batch["name"][1] == "é猫" and batch["notes"][1]["tags"] == [None, True, 0.5]


def test_torch_shares_the_memory_of_the_batch(store_path):
    pytest.importorskip("torch")
    array = np.zeros((4, 6))
    (batch,) = Loader(numbered(store_path, 4), 4, to="torch", collate_fn=lambda samples: array)
    assert batch.data_ptr() == array.ctypes.data


def test_torch_moves_batches_to_the_device(tmp_path):
    torch = pytest.importorskip("torch")
    assert batch_of(tmp_path, "uint8", [1], to="torch", device="meta").device.type == "meta"
    if not torch.cuda.is_available():
        with pytest.raises(ChunkstoreError, match="cannot use device"):
            batch_of(tmp_path, "uint8", [1], to="torch", device="cuda")


def test_torch_batches_reach_a_gpu_intact(tmp_path):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    path = numbered(tmp_path / "store.h5", 5000)
    assert next(iter(Loader(path, 8, to="torch", pin_memory=True)))["image"].is_pinned()
    batches = list(Loader(path, 8, to="torch", device="cuda"))
    assert batches[0]["image"].is_cuda and ids_of(batches) == list(range(5000))


@pytest.mark.parametrize("dtype", ["uint16", "uint32", "uint64"])
def test_tensorflow_data_gets_unsigned_types_as_they_are(tmp_path, dtype):
    tf = pytest.importorskip("tensorflow")
    values = np.array(EDGES[dtype], dtype)
    dataset = Loader(write(tmp_path / "store.h5", {"x": values}), 4).as_tf_dataset()
    assert dataset.element_spec == {"x": tf.TensorSpec([None], dtype)}
    assert_same(next(iter(dataset))["x"].numpy(), values)


def test_tensorflow_data_takes_padding_text_and_json_and_moves_on_an_epoch_a_pass(store_path):
    tf = pytest.importorskip("tensorflow")
    write_every_kind(store_path, range(12))
    dataset, plain = (Loader(store_path, 4, True, ragged="pad", drop_last=True) for _ in range(2))
    dataset = dataset.as_tf_dataset()
    assert dataset.element_spec["image"] == tf.TensorSpec([4, None, None, 3], tf.uint16) and len(dataset) == 3
    for _ in range(2):
        for found, expected in zip(dataset, plain, strict=True):
            assert_same(found["image"].numpy(), expected["image"])
            assert [name.decode() for name in found["name"].numpy()] == expected["name"]
    with pytest.raises(ChunkstoreError, match='ragged="pad"'):
        Loader(store_path, 4, ragged="list").as_tf_dataset()


def test_jax_never_wraps_a_64_bit_id(tmp_path):
    jax = pytest.importorskip("jax")
    for dtype, values in (("uint16", EDGES["uint16"]), ("int64", [-5, 2**31 - 1]), ("float64", [0.5, 2.0**100])):
        batch = batch_of(tmp_path, dtype, values, to="jax", device="cpu")
        assert isinstance(batch, jax.Array) and batch.tolist() == values
    for dtype, values in (("int64", [900100204805]), ("uint64", [2**32]), ("float64", [0.1])):
        with pytest.raises(ChunkstoreError, match=r"JAX would change field 'x'.*jax_enable_x64"):
            batch_of(tmp_path, dtype, values, to="jax")
        with jax.enable_x64():
            assert batch_of(tmp_path, dtype, values, to="jax").tolist() == values


def test_paddle_computes_with_the_stored_numbers(tmp_path):
    pytest.importorskip("paddle")
    for dtype in ("uint8", "uint16", "uint32"):
        assert batch_of(tmp_path, dtype, EDGES[dtype], to="paddle").astype("float64").numpy().tolist() == EDGES[dtype]
    assert batch_of(tmp_path, "uint64", [2**63 - 1], to="paddle", device="cpu").numpy().tolist() == [2**63 - 1]
    with pytest.raises(ChunkstoreError, match="Paddle would change field 'x'"):
        batch_of(tmp_path, "uint64", [2**63], to="paddle")


@pytest.mark.parametrize("num_workers", [0, 2])
def test_a_dataset_feeds_paddles_own_loader_in_static_mode(store_path, num_workers):
    paddle = pytest.importorskip("paddle")
    values = np.array([EDGES["uint16"]] * 4, np.uint16)
    dataset = chunkstore.open(write(store_path, {"x": values})).with_transforms([Cast({"x": "int32"})])
    paddle.enable_static()
    try:
        with paddle.static.program_guard(paddle.static.Program()):
            x = paddle.static.data("x", [None, 4], "int32")
            result = x.astype("float32") + 1
            loader = paddle.io.DataLoader(dataset, [x], paddle.CPUPlace(), False, batch_size=2, num_workers=num_workers)
            found = [
                paddle.static.Executor(paddle.CPUPlace()).run(feed=feed, fetch_list=[result])[0] for feed in loader
            ]
    finally:
        paddle.disable_static()
        gc.collect()  # Paddle's iterator lies in a cycle, and must not be left for a later fork to finalise.
    assert np.concatenate(found).tolist() == [[2, 1001, 16257, 65536]] * 4


@pytest.mark.parametrize("framework", ["jax", "tensorflow", "paddle"])
def test_bfloat16_is_rounded_to_eight_bits_and_arrives_as_such(tmp_path, framework):
    pytest.importorskip(framework)
    found = batch_of(tmp_path, "float32", [-1.5, 257, 259], to=framework, transforms=[Cast({"x": "bfloat16"})])
    assert "bfloat16" in str(found.dtype)
    assert np.asarray(found.astype("float32") if framework == "paddle" else found).tolist() == [-1.5, 256, 260]
