"""Under Lightning each epoch has a new order, ranks share only padding, and a resumed run equals an unbroken one."""

import json
from functools import cache

import pytest
from recording import epochs_of, loader_of

BOTH = pytest.mark.parametrize("strategy", ["auto", "ddp"])


@pytest.fixture(scope="module")
def fitted(launch):
    return cache(lambda strategy: launch("lightning_job.py", strategy, needs=["lightning"]))


def by_hand(store, ranks, first, limit=None):
    """Three epochs of a plain loop, for each rank."""
    loaders = [loader_of(12 // ranks, store, seed=0, rank=rank, world_size=ranks) for rank in range(ranks)]
    return [[step for epoch in epochs_of(each, first + 3)[first:] for step in epoch[:limit]] for each in loaders]


def steps_done(checkpoint, steps):
    return (int(checkpoint[5:]) + 1) * len(steps) // 3 if "epoch" in checkpoint else int(checkpoint[4:])


def first_epoch(strategy):
    return 1 if strategy == "auto" else 0  # Lightning's trial `iter()` costs a lone rank its epoch 0.


@BOTH
@pytest.mark.parametrize(
    "setting",
    ["plain", "estimated", "validated", "reloaded", "reloaded seldom", "kept", "by steps", "peeked", "chosen"],
)
def test_epochs_are_those_of_a_plain_loop(fitted, strategy, setting):
    store, runs = fitted(strategy)
    assert runs[setting] == by_hand(store, len(runs[setting]), 0 if setting == "chosen" else first_epoch(strategy))


@pytest.mark.parametrize("strategy", ["auto", "ddp", "ddp_fork"])
def test_epochs_that_are_cut_short_move_on(fitted, strategy):
    store, runs = fitted(strategy)
    assert runs["limited"] == by_hand(store, 1 if strategy == "auto" else 2, first_epoch(strategy), limit=2)


@pytest.mark.parametrize("strategy", ["ddp", "ddp_fork"])
def test_a_loader_that_was_used_before_the_ranks_met_is_split(fitted, strategy):
    store, runs = fitted(strategy)
    assert runs["early"] == by_hand(store, 2, 0)


@BOTH
@pytest.mark.parametrize("setting", ["plain", "sampled", "lent"])
def test_each_epoch_is_new_and_whole(fitted, strategy, setting):
    ranks = fitted(strategy)[1][setting]
    epochs = [[pair for steps in ranks for step in steps[first : first + 4] for pair in step] for first in (0, 4, 8)]
    ids, draws = zip(*(zip(*epoch, strict=True) for epoch in epochs), strict=True)
    assert len(set(ids)) == len({frozenset(each) for each in draws}) == 3
    assert all(set(each) == set(range(47)) and len(each) == 46 + len(ranks) for each in ids)


@pytest.mark.parametrize("strategy", ["auto", "ddp", "ddp_fork"])
def test_a_resumed_run_equals_an_unbroken_one(fitted, strategy):
    runs, found, expected = fitted(strategy)[1], {}, {}
    for name in (name for name in runs if " from " in name and not name.startswith("random")):
        setting, checkpoint = name.split(" from ")
        done = steps_done(checkpoint, runs[setting][0])
        if setting == "stopped":
            setting, done = "by steps", 6
        found[name], expected[name] = runs[name], [steps[done:] for steps in runs[setting]]
    assert found and [name for name in found if found[name] != expected[name]] == []


@pytest.mark.parametrize("folder", ["version-1-auto", "version-2-auto", "version-2-ddp"])
def test_checkpoints_of_earlier_releases_resume_exactly(launch, earlier, folder):
    unbroken = [json.loads(path.read_text()) for path in sorted((earlier / folder).glob("unbroken*.json"))]
    runs = launch("lightning_job.py", folder.split("-")[-1], earlier / folder, needs=["lightning"])[1]
    assert len(runs) == len(list((earlier / folder).glob("*/*.ckpt"))) > 0
    for name, found in runs.items():
        setting, checkpoint = name.split(" from ")
        assert found == [each[setting][steps_done(checkpoint, each[setting]) :] for each in unbroken], name
