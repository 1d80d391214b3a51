"""Which samples a rank sees, and in which order."""

import json
import math
import os
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from launching import fork_together
from samples import ids_of, numbered, write

import chunkstore
from chunkstore import ChunkstoreError, Field, Loader
from chunkstore.loading import order


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return chunkstore.open(numbered(tmp_path_factory.mktemp("order") / "store.h5", 20_000))


def first(dataset, count):
    return dataset.subset(range(count))


def test_orders_are_pinned_so_that_checkpoints_survive_upgrades(dataset):
    assert ids_of(Loader(first(dataset, 10), 4, True, seed=7)) == [3, 5, 1, 0, 4, 8, 7, 6, 2, 9]
    assert order.shuffle(10**9, 7, 2)(np.arange(4)).tolist() == [85684561, 468875555, 63725758, 898920770]
    assert ids_of(Loader(dataset, 6, "block", seed=7))[:6] == [10753, 9675, 9578, 16655, 453, 19810]
    assert ids_of(Loader(first(dataset, 6), 6, seed=7, weights=[1, 2, 3, 4, 5, 6])) == [5, 3, 5, 5, 4, 2]
    assert first(dataset, 10).split([0.7, 0.3], seed=7)[1].indices.tolist() == [1, 6, 9]


@pytest.mark.parametrize("length", [1, 2, 3, 1000, 65_536, 65_537, 300_001])
def test_a_shuffle_is_a_permutation_and_the_same_in_slices(length):
    shuffled = order.shuffle(length, 0, 0)
    whole = shuffled(np.arange(length))
    assert np.array_equal(np.sort(whole), np.arange(length))
    assert np.array_equal(shuffled(np.arange(length // 2, length, 3)), whole[length // 2 :: 3])


def is_uniform(counts):
    """Pearson's statistic lies within 4.5 standard deviations of what chance gives, on either side."""
    counts = np.asarray(counts, float).ravel()
    statistic, freedom = (np.square(counts - counts.mean()) / counts.mean()).sum(), len(counts) - 1
    return abs(statistic - freedom) < 4.5 * math.sqrt(2 * freedom) + 5


@pytest.mark.parametrize("length", [2, 3, 5])
def test_every_order_of_a_few_samples_is_equally_likely(length):
    counts = Counter(
        tuple(order.shuffle(length, seed, epoch)(np.arange(length))) for seed in range(60) for epoch in range(100)
    )
    assert len(counts) == math.factorial(length) and is_uniform(list(counts.values()))


@pytest.mark.parametrize("length", [50_000, 70_000, 1_000_003])
def test_a_large_shuffle_shows_no_pattern(length):
    positions = np.arange(length)
    this, following = (order.shuffle(length, 0, epoch)(positions) for epoch in (0, 1))
    for a, b in ((positions, this), (this[:-1], this[1:]), (this, following)):
        assert is_uniform(np.bincount(a * 32 // length * 32 + b * 32 // length))
        assert is_uniform(np.bincount(a % 16 * 16 + b % 16))


def test_seed_and_epoch_are_not_interchangeable():
    assert not np.array_equal(order.shuffle(50, 0, 1)(np.arange(50)), order.shuffle(50, 1, 0)(np.arange(50)))


def test_each_pass_is_the_next_epoch_unless_one_is_chosen(dataset):
    loader = Loader(first(dataset, 30), 7, True)
    epochs = [ids_of(loader) for _ in range(3)]
    assert len({tuple(epoch) for epoch in epochs}) == 3
    loader.set_epoch(1)
    next(iter(loader))
    assert ids_of(loader) == epochs[2]
    for _ in range(2):
        loader.set_epoch(0)
        assert ids_of(loader) == epochs[0]


def test_a_peek_on_one_rank_does_not_part_it_from_the_others(dataset):
    peeking, other = (Loader(first(dataset, 30), 4, True, rank=rank, world_size=2) for rank in (0, 1))
    for _ in range(2):
        next(iter(peeking))
        batches = iter(peeking)
        seen = ids_of(next(batches) for _ in range(len(peeking)))  # It never sees the end.
        assert sorted(seen + ids_of(other)) == list(range(30))


@settings(max_examples=60)
@given(
    st.integers(0, 40),
    st.integers(1, 7),
    st.integers(1, 5),
    st.sampled_from([False, True, "block"]),
    st.booleans(),
    st.booleans(),
)
def test_ranks_share_an_epoch(dataset, length, batch_size, world_size, shuffle, drop_last, even):
    subset = dataset.subset(range(0, length * 400, 400))
    options = {"seed": 0, "drop_last": drop_last, "even_batches": even, "world_size": world_size, "num_workers": 0}
    loaders = [Loader(subset, batch_size, shuffle, rank=rank, **options) for rank in range(world_size)]
    batches = [list(loader) for loader in loaders]
    assert [len(each) for each in batches] == [len(loader) for loader in loaders]
    assert not even or len({len(each) for each in batches}) == 1
    seen = [index for each in batches for index in ids_of(each)]
    if drop_last:
        assert len(seen) == len(set(seen)) > length - batch_size * world_size
        assert all(len(batch["id"]) == batch_size for each in batches for batch in each)
    else:
        assert set(seen) == set(subset.indices.tolist()) and len(seen) == (
            -(-length // world_size) * world_size if even else length
        )


@pytest.mark.parametrize("drop_last", [False, True])
def test_unshuffled_ranks_match_torchs_distributed_sampler(dataset, drop_last):
    data = pytest.importorskip("torch").utils.data
    for rank in range(3):
        sampler = data.DistributedSampler(range(11), 3, rank, shuffle=False, drop_last=drop_last)
        ours = Loader(first(dataset, 11), 2, rank=rank, world_size=3, drop_last=drop_last, even_batches=True)
        assert [ids_of([batch]) for batch in ours] == list(data.BatchSampler(sampler, 2, drop_last))


def test_ranks_take_turns_along_one_shuffle(dataset):
    whole = ids_of(Loader(first(dataset, 30), 4, True))
    assert ids_of(Loader(first(dataset, 30), 2, True, rank=1, world_size=3)) == whole[1::3]


def test_splitting_is_never_guessed(dataset, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    with pytest.raises(ChunkstoreError, match='world_size="auto"'):
        Loader(dataset)
    assert ids_of(Loader(first(dataset, 4), world_size="auto")) == [1, 3]
    assert ids_of(Loader(first(dataset, 4), world_size=1)) == [0, 1, 2, 3]


def test_weights_draw_with_replacement_in_proportion(dataset):
    weights = np.tile([0.0, 1.0, 3.0, 6.0], 5000)
    drawn = np.array(ids_of(Loader(dataset, 1000, weights=weights)))
    assert len(drawn) == 20_000 and len(set(drawn)) < 15_000
    counts = np.bincount(drawn % 4)
    assert counts[0] == 0 and np.allclose(counts / 20_000, [0, 0.1, 0.3, 0.6], atol=0.015)


def test_a_block_shuffle_deals_whole_blocks_and_mixes_them(dataset):
    ranks = [np.array(ids_of(Loader(dataset, 100, "block", rank=rank, world_size=2))) for rank in (0, 1)]
    assert sorted(np.concatenate(ranks)) == list(range(20_000))
    chunks = [set(ids // 170) for ids in ranks]  # 170 images fill a chunk.
    assert len(chunks[0] & chunks[1]) <= 1
    assert len(set(ranks[0][:100] // 170)) > 20
    batch = next(iter(Loader(dataset, 100, "block")))
    assert np.array_equal(batch["image"][:, 0, 0], batch["id"])


def test_a_block_shuffle_warns_of_a_store_sorted_by_class(tmp_path, recwarn):
    labels, fields = np.repeat(np.arange(10), 100), {"label": Field("int64", classes=list("abcdefghij"))}
    Loader(write(tmp_path / "mixed.h5", {"label": np.random.default_rng(0).permutation(labels)}, fields), 4, "block")
    assert not recwarn
    with pytest.warns(UserWarning, match="convert --shuffle"):
        Loader(write(tmp_path / "sorted.h5", {"label": labels}, fields), 4, "block")


def test_two_real_processes_share_a_size_that_does_not_divide(tmp_path):
    torch = pytest.importorskip("torch")
    path = numbered(tmp_path / "store.h5", 17)

    def train():
        torch.distributed.init_process_group("gloo")
        del os.environ["WORLD_SIZE"]  # So that only the process group shows the ranks.
        with pytest.raises(ChunkstoreError, match=r"torch\.distributed shows 2 ranks"):
            Loader(path)
        loader, epochs = Loader(path, 4, True, world_size="auto", to="torch"), [[], []]
        for seen in epochs:
            for batch in loader:
                torch.distributed.all_reduce(torch.ones(1))  # Hangs if one rank has a batch more.
                seen += batch["id"].tolist()
        (tmp_path / f"{os.environ['RANK']}.json").write_text(json.dumps(epochs))
        torch.distributed.destroy_process_group()

    fork_together(train, 2)
    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1)]
    for left, right in zip(*ranks, strict=True):
        assert len(left) == len(right) == 9 and set(left + right) == set(range(17))
    assert ranks[0][0] != ranks[0][1]
