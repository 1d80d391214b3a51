"""What a loader asks of CUDA, with a stand-in that keeps a current GPU for each thread, as CUDA does."""

import contextlib
import threading
import time
from collections import OrderedDict, UserDict, deque
from types import MappingProxyType, SimpleNamespace

import pytest
from samples import ids_of, numbered

from chunkstore import ChunkstoreError, Loader
from chunkstore.transforms import ChannelsFirst, CutMix, MixUp, Normalize, RandomFlip

torch = pytest.importorskip("torch")


class Cuda:
    def __init__(self):
        self._current, self.contexts, self.pinned = {}, set(), []

    def device_count(self):
        return 3

    def current_device(self):
        return self._current.get(threading.current_thread(), 0)

    def set_device(self, index):
        self._current[threading.current_thread()] = index
        self.contexts.add(index)

    @contextlib.contextmanager
    def device(self, index):
        before = self.current_device()
        self.set_device(index)
        yield
        self.set_device(before)

    def Stream(self, index):
        self.contexts.add(index)
        return SimpleNamespace(index=index, synchronize=lambda: None)

    current_stream = Stream

    def stream(self, stream):
        return self.device(stream.index)


@pytest.fixture
def cuda(monkeypatch):
    fake, empty = Cuda(), torch.empty
    for name in ("device_count", "current_device", "set_device", "device", "Stream", "current_stream", "stream"):
        monkeypatch.setattr(torch.cuda, name, getattr(fake, name))

    def pin_memory(tensor):
        fake.contexts.add(fake.current_device())
        return noted(tensor, pinned=True)

    def empty_pinned(*size, pin_memory=False, **options):
        tensor = empty(*size, **options)
        if pin_memory:
            fake.contexts.add(fake.current_device())
            fake.pinned.append(tensor)
        return tensor

    monkeypatch.setattr(torch, "empty", empty_pinned)
    monkeypatch.setattr(torch.Tensor, "pin_memory", pin_memory)
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, device, non_blocking: noted(tensor, gpu=device.index))
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda tensor, stream: noted(tensor, recorded=stream.index))
    return fake


def noted(value, **notes):
    vars(value).update(notes)
    return value


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("gpu") / "store.h5", 8)


@pytest.mark.parametrize("lent", [False, True])
@pytest.mark.parametrize("num_workers", [0, 2])
@pytest.mark.parametrize("options", [{"pin_memory": True}, {"device": "cuda"}, {"device": "cuda:1"}])
def test_only_the_gpu_that_a_rank_chooses_later_is_touched(cuda, store, options, num_workers, lent):
    loader = Loader(store, 2, to="torch", num_workers=num_workers, **options)
    assert not cuda.contexts
    cuda.set_device(1)
    batches = list(loader.as_torch() if lent else loader)
    assert cuda.contexts == {1} and ids_of(batches) == list(range(8))
    expected = {"pinned": True} | ({"gpu": 1, "recorded": 1} if "device" in options else {})
    assert [vars(batch["image"]) for batch in batches] == [expected] * 4


@pytest.mark.parametrize("steps", [[], [RandomFlip(), ChannelsFirst(), Normalize(0, 1)]])
def test_images_are_rendered_straight_into_pinned_memory(cuda, store, steps):
    batches = list(Loader(store, 2, to="torch", pin_memory=True, transforms=steps, num_workers=0))
    storages = {each.untyped_storage().data_ptr() for each in cuda.pinned}
    assert all(batch["image"].untyped_storage().data_ptr() in storages for batch in batches)
    assert [set(image.numpy().ravel()) for batch in batches for image in batch["image"]] == [{n} for n in range(8)]


@pytest.mark.parametrize("steps", [[CutMix(num_classes=8)], [ChannelsFirst(), Normalize(0, 1), MixUp(num_classes=8)]])
def test_mixed_images_are_in_pinned_memory_too(cuda, store, steps):
    options = {"fields": {"image": "image", "label": "id"}, "transforms": steps, "seed": 0, "to": "torch"}
    batches = list(Loader(store, 4, pin_memory=True, **options))
    storages = {each.untyped_storage().data_ptr() for each in cuda.pinned}
    for batch, plain in zip(batches, Loader(store, 4, **options), strict=True):
        assert batch["image"].untyped_storage().data_ptr() in storages
        assert batch["image"].tolist() == plain["image"].tolist()


def test_a_named_gpu_leaves_the_callers_choice_alone(cuda, store):
    cuda.set_device(2)
    assert next(iter(Loader(store, 2, to="torch", device="cuda:1", num_workers=0)))["id"].gpu == 1
    assert cuda.current_device() == 2
    with pytest.raises(ChunkstoreError, match="cannot use device 'cuda:3'"):
        Loader(store, to="torch", device="cuda:3")


@pytest.mark.parametrize("kind", [OrderedDict, UserDict, MappingProxyType])
def test_containers_are_pinned_as_torch_pins_them(cuda, store, kind):
    def collate(samples):
        return kind({"ids": deque([torch.tensor([int(sample["id"]) for sample in samples])])})

    ours = next(iter(Loader(store, 2, to="torch", pin_memory=True, collate_fn=collate)))
    theirs = torch.utils.data._utils.pin_memory.pin_memory(collate([{"id": 0}, {"id": 1}]))
    for batch in (ours, theirs):
        assert (type(batch), type(batch["ids"]), batch["ids"][0].pinned) == (kind, deque, True)


def test_a_batch_class_pins_and_moves_itself(cuda, store):
    class Own:
        def __init__(self, samples):
            pass

        def pin_memory(self):
            return noted(self, pinned=True)

        def to(self, device):
            return noted(self, gpu=device.index)

    assert vars(next(iter(Loader(store, 2, to="torch", device="cuda:1", collate_fn=Own)))) == {"pinned": True, "gpu": 1}


@pytest.mark.parametrize("device", ["cuda", "meta"])
def test_at_most_two_batches_are_on_the_device_and_only_the_caller_copies(cuda, store, monkeypatch, device):
    copiers = []

    def copy(tensor, device, non_blocking=False):
        copiers.append(threading.current_thread())
        return tensor

    monkeypatch.setattr(torch.Tensor, "to", copy)
    for taken, _ in enumerate(Loader(store, to="torch", device=device, fields=["id"], num_workers=16), 1):
        time.sleep(0.01)  # The workers get as far ahead as they may.
        assert taken <= len(copiers) <= taken + 1
    assert copiers == [threading.current_thread()] * 8
