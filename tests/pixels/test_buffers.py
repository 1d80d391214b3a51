import gc
import tracemalloc

import numpy as np
import pytest
from samples import write

from chunkstore import Loader
from chunkstore.pixels import allocate, buffers
from chunkstore.transforms import CenterCrop, ChannelsFirst, Normalize

SHAPE, DTYPE = (4, buffers.POOLED_FROM_BYTES), np.dtype(np.uint8)


def test_memory_is_lent_again_only_when_no_view_or_tensor_holds_it():
    torch = pytest.importorskip("torch")
    for hold in (lambda array: array[1:].T[::2], torch.from_numpy, torch.from_dlpack, memoryview):
        in_use, first = allocate(SHAPE, DTYPE), allocate(SHAPE, DTYPE)
        address, held = first.ctypes.data, hold(first)
        del first
        second = allocate(SHAPE, DTYPE)
        assert second.ctypes.data != address
        del held
        assert allocate(SHAPE, DTYPE).ctypes.data == address
        del in_use, second


def test_spare_memory_is_bounded_and_goes_with_the_last_array():
    gc.collect()
    tracemalloc.start()
    try:
        kept, arrays = allocate(SHAPE, DTYPE), [allocate((2**24,), DTYPE) for _ in range(40)]
        del arrays
        assert tracemalloc.get_traced_memory()[0] < buffers.SPARE_BYTES + 2**20
        del kept
        assert tracemalloc.get_traced_memory()[0] < 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("workers", [0, 2])
def test_parts_of_batches_that_are_kept_stay_as_they_were(tmp_path, workers):
    images = np.random.default_rng(0).integers(0, 256, (96, 128, 128, 3), np.uint8)
    steps = [CenterCrop(120), ChannelsFirst(), Normalize(0, 2)]
    loader = Loader(write(tmp_path / "store.h5", {"image": images}), 8, transforms=steps, num_workers=workers)
    kept = [batch["image"][0] for number, batch in enumerate(loader) if number % 3 == 0]
    np.testing.assert_array_equal(kept, images[::24, 4:-4, 4:-4].transpose(0, 3, 1, 2) / 2)
