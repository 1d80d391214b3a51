"""`as_torch`, by itself and rebuilt as wrappers rebuild it."""

import itertools
import pickle
import threading
from functools import partial

import numpy as np
import pytest
from samples import assert_same, ids_of, numbered

import chunkstore
from chunkstore import ChunkstoreError, Loader
from chunkstore.loading.batches import BatchMaker
from chunkstore.transforms import RandomCrop

torch = pytest.importorskip("torch")
data = torch.utils.data


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return chunkstore.open(numbered(tmp_path_factory.mktemp("torch") / "store.h5", 47))


def draw(sample, rng):
    return sample | {"draw": rng.random()}


def drawn(batches):
    return [pair for batch in batches for pair in zip(batch["id"].tolist(), batch["draw"].tolist(), strict=True)]


def rebuilt(loader, batch_sampler):
    return data.DataLoader(loader.dataset, batch_sampler=batch_sampler, collate_fn=loader.collate_fn)


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 5},
        {"batch_size": 5, "shuffle": True, "num_workers": 0},
        {"batch_size": 5, "shuffle": True, "drop_last": True},
        {"batch_size": 50, "shuffle": "block"},
        {"batch_size": 1, "weights": range(47), "persistent_workers": True},
        {"batch_size": None, "shuffle": True},
        {"batch_size": 5, "shuffle": True, "processes": True, "num_workers": 1},
        {"batch_size": 2, "sampler": [5, 5, 1, 22, 0]},
        {"batch_size": 2, "sampler": [5, 5, 1, 22, 0], "drop_last": True},
        {"batch_sampler": [[3], [9, 2, 2], [0, 1]]},
    ],
)
def test_batches_and_draws_are_the_loaders_own(store_path, options):
    numbered(store_path, 47)
    plain, lent = (Loader(store_path, transforms=[RandomCrop(4), draw], **options) for _ in range(2))
    wrapped = lent.as_torch()
    assert type(wrapped) is data.DataLoader and len(wrapped) == len(plain)
    for _ in range(2):
        for found, expected in zip(wrapped, plain, strict=True):
            assert isinstance(found["image"], torch.Tensor)
            assert_same(*({name: np.asarray(value) for name, value in each.items()} for each in (found, expected)))


def test_any_choice_of_the_samplers_values_gives_those_samples(dataset):
    expected = drawn(Loader(dataset, 5, True, seed=0, transforms=[draw]))
    wrapped = Loader(dataset, 5, True, transforms=[draw]).as_torch()
    tickets, rng = np.array(list(wrapped.sampler)), np.random.default_rng(0)
    for chosen in (rng.permutation(47), np.arange(1, 49, 2) % 47, np.arange(47)[::-1]):
        for size in (1, 4):
            batches = data.BatchSampler(tickets[chosen].tolist(), size, False)
            assert drawn(rebuilt(wrapped, batches)) == [expected[position] for position in chosen]


@pytest.mark.parametrize("world_size", [1, 3])
def test_threads_make_a_ranks_batches_ahead_and_few_others(dataset, monkeypatch, world_size):
    made, make = [], BatchMaker.make
    monkeypatch.setattr(
        BatchMaker,
        "make",
        lambda self, indices, *rest: made.append((threading.current_thread(), indices)) or make(self, indices, *rest),
    )
    wrapped = Loader(dataset, 2, True, num_workers=2).as_torch()
    for _ in range(2):  # The first pass shows the stride.
        made.clear()
        seen = ids_of(rebuilt(wrapped, list(wrapped.batch_sampler)[world_size - 1 :: world_size]))
    assert sorted(np.concatenate([indices for _, indices in made])) == sorted(seen)
    assert len(made) <= 3 and threading.current_thread() not in dict(made)


def test_a_batch_that_was_not_foreseen_still_has_worker_init_fn(dataset):
    own = threading.local()
    transforms = [lambda sample, rng: sample | {"worker": own.number}]
    wrapped = Loader(dataset, transforms=transforms, worker_init_fn=partial(setattr, own, "number")).as_torch()
    next(iter(wrapped))
    assert ids_of(rebuilt(wrapped, [[9, 3], [7], [0]])) == [9, 3, 7, 0]


def test_a_peek_leaves_the_pass_that_is_under_way_alone(dataset):
    wrapped = Loader(dataset, 4, True).as_torch()
    batches = iter(wrapped)
    seen = ids_of(itertools.islice(batches, 3))
    next(iter(wrapped))
    assert seen + ids_of(batches) == ids_of(Loader(dataset, 4, True, seed=0))


def test_the_loaders_set_epoch_outranks_a_wrappers_count(dataset):
    plain, loader = Loader(dataset, 4, True), Loader(dataset, 4, True)
    epochs, wrapped = [ids_of(plain) for _ in range(5)], loader.as_torch()
    wrapped.sampler.set_epoch(2)
    assert ids_of(wrapped) == epochs[2]
    loader.set_epoch(3)
    for count in (0, 1):
        wrapped.sampler.set_epoch(count)
        assert ids_of(wrapped) == epochs[3 + count]
    loader.set_epoch(1)
    assert ids_of(pickle.loads(pickle.dumps(wrapped))) == epochs[1]


def test_a_restored_position_is_kept_and_an_unknown_one_is_not_saved(dataset):
    plain, loader = Loader(dataset, 4, True), Loader(dataset, 4, True)
    batches = iter(plain)
    next(batches)
    loader.load_state_dict(plain.state_dict())
    assert ids_of(loader.as_torch()) == ids_of(batches)
    with pytest.raises(ChunkstoreError, match="how far"):
        loader.state_dict()


def test_an_error_arrives_at_its_own_batch(dataset):
    wrapped = Loader(
        dataset, 4, transforms=[lambda sample, rng: sample | {"x": 1 // (9 - int(sample["id"]))}]
    ).as_torch()
    batches = iter(wrapped)
    assert ids_of(itertools.islice(batches, 2)) == list(range(8))
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert ids_of(batches) == list(range(12, 47))


def test_a_wrapper_that_counts_only_whole_passes_cannot_repeat_an_epoch_unasked(dataset):
    loader = Loader(dataset, 4, True)
    wrapped = loader.as_torch()

    def run(fetches):
        wrapped.sampler.set_epoch(0)
        return ids_of(itertools.islice(wrapped, fetches))

    assert run(3) == run(3) == run(4)[:12]  # A peek of two batches, and the one that Accelerate fetches ahead.
    with pytest.raises(ChunkstoreError, match=r"loader.set_epoch\(epoch\)"):
        run(4)
    wrapped.sampler.set_epoch(0)  # The user's, through the wrapper.
    first = run(12)
    loader.set_epoch(1)
    assert run(12) != first
    wrapped = loader.as_torch()  # A new wrapper counts from 0 again.
    assert run(12) == first
    wrapped = loader.as_torch()
    with pytest.raises(ChunkstoreError, match="would begin again"):
        run(12)


def test_what_would_go_wrong_in_silence_is_refused(dataset):
    with pytest.raises(ChunkstoreError, match="world_size=1"):
        Loader(dataset, rank=0, world_size=2).as_torch()
    with pytest.raises(ChunkstoreError, match="has a length"):
        Loader(dataset, sampler=itertools.count()).as_torch()
    with pytest.raises(ChunkstoreError, match="its own sampler"):
        list(rebuilt(Loader(dataset, 4, True).as_torch(), [[0, 1]]))
    with pytest.raises(AttributeError, match=r"as_torch\(\)"):
        _ = Loader(dataset).sampler


def test_a_loader_and_a_wrapper_built_anew_for_each_epoch_give_new_orders(dataset, monkeypatch):
    def run():
        wrapped = Loader(dataset, 4, True, world_size=1).as_torch()
        wrapped.sampler.set_epoch(0)  # As each new wrapper does.
        return ids_of(wrapped)

    seeded = Loader(dataset, 4, True, seed=0)
    assert [run() for _ in range(3)] == [ids_of(seeded) for _ in range(3)]
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ChunkstoreError, match="has run before"):
        run()
