"""With default settings no sample is repeated, lost or leaked."""

import itertools
import threading

import numpy as np
import pytest
from samples import ids_of, numbered, write

import chunkstore
from chunkstore import Loader, UsageError, WaitError
from chunkstore.transforms import RandomCrop

ORDERS = [{"shuffle": True}, {"shuffle": "block"}, {"weights": [1] * 200}]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return chunkstore.open(numbered(tmp_path_factory.mktemp("repeats") / "store.h5", 200))


def draw(sample, rng):
    return sample | {"draw": rng.random()}


def steps(batches):
    return [(batch["id"].tolist(), batch["draw"].tolist()) for batch in batches]


@pytest.mark.parametrize("order", [*ORDERS, {}, {"sampler": range(30)}], ids=lambda order: str(order)[:20])
def test_a_loader_built_for_each_epoch_gives_the_epochs_of_one_that_is_kept(dataset, order):
    def build(**options):
        return Loader(dataset, 8, transforms=[draw], **order, **options)

    kept = build(seed=0)
    expected = [steps(kept) for _ in range(5)]
    assert steps(build()) == expected[0] != expected[1]
    assert steps(itertools.islice(build(), 2)) == expected[1][:2]  # A peek does not count.
    assert steps(itertools.islice(build(), 3)) == expected[1][:3]
    assert steps(build()) == expected[2]
    assert steps(build(seed=0)) == expected[0]
    named = build()
    named.set_epoch(1)
    assert steps(named) == expected[1] and steps(build()) == expected[3]


def test_only_loaders_of_the_same_samples_and_order_carry_on_from_one_another(dataset):
    list(Loader(dataset, 200, True))
    assert Loader(dataset, 7, True, fields=["id"]).state_dict()["epoch"] == 1
    for other in (Loader(dataset.subset(range(100)), 7, True), Loader(dataset, 7, "block"), Loader(dataset, 7)):
        assert other.state_dict()["epoch"] == 0


def test_as_torch_built_for_each_epoch_gives_new_orders(dataset):
    pytest.importorskip("torch")
    kept = Loader(dataset, 100, True, seed=0)
    assert [ids_of(Loader(dataset, 100, True).as_torch()) for _ in range(3)] == [ids_of(kept) for _ in range(3)]


@pytest.mark.parametrize("order", ORDERS, ids=lambda order: str(order)[:20])
def test_on_several_ranks_a_later_loader_needs_its_epoch_named(dataset, order):
    def build(rank, **options):
        return Loader(dataset, 8, rank=rank, world_size=2, **order, **options)

    kept = build(1, seed=0)
    list(build(0))
    assert ids_of(build(1)) == ids_of(kept)
    later = build(1)
    with pytest.raises(UsageError, match=r"has run before.*set_epoch"):
        list(later)
    later.set_epoch(1)
    assert ids_of(later) == ids_of(kept)


def test_on_several_ranks_an_unshuffled_loader_may_be_built_again_and_cut_short(dataset):
    for _ in range(2):
        loader = Loader(dataset, 2, rank=1, world_size=2, transforms=[RandomCrop(2)])
        assert ids_of(itertools.islice(loader, 3)) == ids_of(itertools.islice(loader, 3)) == [1, 3, 5, 7, 9, 11]


@pytest.mark.parametrize("order", ORDERS, ids=lambda order: str(order)[:20])
def test_on_several_ranks_an_epoch_that_was_left_does_not_begin_again(dataset, order):
    loaders, seen = [Loader(dataset, 4, rank=rank, world_size=2, **order) for rank in (0, 1)], set()
    for loader in loaders:
        assert ids_of(itertools.islice(loader, 2)) == ids_of(itertools.islice(loader, 3))[:8]
        state = loader.state_dict()
        for _ in range(2):
            with pytest.raises(UsageError, match=r"left after 3 batches.*set_epoch"):
                next(iter(loader))
        assert loader.state_dict() == state
        for epoch in range(20):
            loader.set_epoch(epoch)
            seen.update(ids_of(itertools.islice(loader, 5)))
    assert len(seen) > 190


@pytest.mark.parametrize("world_size", [2, 3, 4])
@pytest.mark.parametrize("batch_size", [1, 2, 3])
def test_evaluation_gives_each_sample_once_in_equally_many_batches(dataset, world_size, batch_size):
    def build(length):
        options = {"world_size": world_size, "num_workers": 0}
        return [Loader(dataset.subset(range(length)), batch_size, rank=rank, **options) for rank in range(world_size)]

    for length in range(1, 27):
        loaders = build(length)
        ranks = [[(batch["id"].tolist(), loader.state_dict()) for batch in loader] for loader in loaders]
        count = -(-length // (world_size * batch_size))
        assert {len(each) for each in (*loaders, *ranks)} == {count}
        assert all(0 < len(ids) <= batch_size for rank in ranks for ids, _ in rank)
        seen = [index for rank in ranks for ids, _ in rank for index in ids]
        assert set(seen) == set(range(length)) and len(seen) == max(length, count * world_size)
        for step in range(count):
            for loader, rank in zip(build(length), ranks, strict=True):
                loader.load_state_dict(ranks[0][step][1])
                assert [batch["id"].tolist() for batch in loader] == [ids for ids, _ in rank[step + 1 :]]


def test_even_batches_pads_or_leaves_ranks_uneven_on_request(dataset):
    def lengths(**options):
        ten = dataset.subset(range(10))
        return [[len(batch["id"]) for batch in Loader(ten, 2, rank=rank, world_size=4, **options)] for rank in (0, 3)]

    assert lengths() == [[1, 2], [1, 1]]
    assert lengths(even_batches=True) == [[2, 1], [2, 1]]
    assert lengths(even_batches=False) == [[2, 1], [2]]


def fail_on_17(sample, rng):
    return sample | {"x": 1 // (int(sample["id"]) - 17)}


def collate_unless_17(samples):
    return {"id": np.array([fail_on_17(sample, None)["id"] for sample in samples])}


def go_on(loader):
    """Each batch's ids, or its error's type; and the position that a state has after each."""
    batches, results, positions = iter(loader), [], []
    for _ in range(len(loader)):
        try:
            results.append(next(batches)["id"].tolist())
        except Exception as error:
            results.append(error)
        positions.append(loader.state_dict()["position"])
    assert next(batches, None) is None
    return results, positions


@pytest.mark.parametrize("fault", [{"transforms": [fail_on_17]}, {"collate_fn": collate_unless_17}], ids=["step", "fn"])
@pytest.mark.parametrize(
    "workers", [{"num_workers": 0}, {}, {"persistent_workers": True}, {"processes": True, "num_workers": 2}], ids=str
)
def test_an_error_loses_only_its_batch(dataset, fault, workers):
    results, positions = go_on(Loader(dataset.subset(range(40)), 4, **fault, **workers))
    assert isinstance(results.pop(4), ZeroDivisionError) and positions == list(range(4, 41, 4))
    assert results == [list(range(first, first + 4)) for first in range(0, 40, 4) if first != 16]


@pytest.mark.parametrize("options", [{}, {"num_workers": 0}, {"processes": True, "num_workers": 1}], ids=str)
def test_an_error_in_a_job_of_many_batches_loses_only_its_own(store_path, options):
    rows = [np.zeros(2 if index in (17, 90) else 1) for index in range(200)]
    fields = {"id": chunkstore.Field("int64"), "row": chunkstore.Field("float64", (None,))}
    write(store_path, {"id": np.arange(200), "row": rows}, fields)
    results, positions = go_on(Loader(store_path, 4, **options))
    assert [at for at, each in enumerate(results) if isinstance(each, chunkstore.DataError)] == [4, 22]
    assert results[23] == [92, 93, 94, 95] and positions == list(range(4, 201, 4))


def test_a_timeout_loses_only_the_first_batch_of_a_job(dataset):
    release, stalls = threading.Event(), [True]
    loader = Loader(
        dataset, 4, num_workers=1, timeout=1, worker_init_fn=lambda _: stalls and stalls.pop() and release.wait()
    )
    results, _ = go_on(loader)
    release.set()
    assert isinstance(results[0], WaitError) and list(itertools.chain(*results[1:])) == list(range(4, 200))


def test_a_samplers_bad_index_loses_only_its_batch(dataset):
    batches = iter(Loader(dataset, batch_sampler=[[0], [999], [], [3]]))
    assert ids_of([next(batches)]) == [0]
    for message in ("no sample 999", "empty batch"):
        with pytest.raises(chunkstore.ChunkstoreError, match=message):
            next(batches)
    assert ids_of(batches) == [3]


@pytest.fixture
def published(store_path):
    splits = ["train"] * 6 + ["val"] * 2 + ["test"] * 2
    return write(store_path, {"id": np.arange(10), "label": np.arange(10) % 2, "split": splits})


@pytest.mark.parametrize(
    "order",
    [{"shuffle": True}, {"shuffle": "block"}, {"weights": "label"}, {"weights": [1] * 10}, {"sampler": [9, 0, 7]}],
    ids=str,
)
def test_training_samples_are_not_mixed_with_held_out_ones(published, order):
    with pytest.raises(UsageError, match=r"would mix.*split='train'.*split='all'"):
        Loader(published, fields=["id"], **order)
    assert ids_of(Loader(published, fields=["id"], split="all", **order))
    assert ids_of(Loader(chunkstore.open(published, split="all"), **order))


def test_chosen_splits_and_plain_reading_are_allowed(published):
    assert sorted(ids_of(Loader(published, shuffle=True, split="train"))) == list(range(6))
    assert sorted(ids_of(Loader(published, shuffle=True, split=["train", "val"]))) == list(range(8))
    assert max(ids_of(Loader(published, weights=[1] * 6 + [0] * 4))) < 6
    assert ids_of(Loader(published)) == ids_of(Loader(published, sampler=list(range(10)))) == list(range(10))


def test_torchs_samplers_do_not_mix_splits_either(published):
    data, dataset = pytest.importorskip("torch").utils.data, chunkstore.open(published)
    for options in (
        {"sampler": data.RandomSampler(dataset)},
        {"sampler": data.SubsetRandomSampler([0, 9])},
        {"sampler": data.WeightedRandomSampler([1] * 10, 4)},
        {"sampler": data.DistributedSampler(dataset, 2, 0)},
        {"batch_sampler": data.BatchSampler(data.RandomSampler(dataset), 2, False)},
    ):
        with pytest.raises(UsageError, match="the sampler would mix"):
            Loader(dataset, **options)
        assert ids_of(Loader(dataset, split="all", **options))
    for sampler in (
        data.SequentialSampler(dataset),
        data.SubsetRandomSampler(range(6)),
        data.WeightedRandomSampler([1] * 6 + [0] * 4, 4),
        data.DistributedSampler(dataset, 2, 0, shuffle=False),
    ):
        assert ids_of(Loader(dataset, sampler=sampler))
