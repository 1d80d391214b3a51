"""Accelerate, Hugging Face's Trainer and Fabric split, pad and skip `as_torch` as they would any DataLoader."""

import pytest
from recording import epochs_of, loader_of


@pytest.fixture(scope="module", params=[0, 2], ids=["alone", "two ranks"])
def job(launch, request):
    return launch("accelerate_job.py", needs=["accelerate", "transformers", "lightning"], ranks=request.param)


@pytest.fixture
def runs(job):
    return job[1]


def pairs_of(steps):
    return [tuple(pair) for step in steps for pair in step]


@pytest.mark.parametrize("setting", ["prepared", "split", "fabric"])
def test_the_ranks_together_have_each_of_the_loaders_epochs(job, setting):
    store, runs = job
    for number, expected in enumerate(epochs_of(loader_of(12, store, seed=0), 3)):
        found = [pair for epochs in runs[setting] for pair in pairs_of(epochs[number])]
        assert set(found) == set(pairs_of(expected)) and len(found) == 46 + len(runs[setting])
        for steps in zip(expected[:3], *(epochs[number] for epochs in runs[setting]), strict=False):
            assert sorted(pairs_of(steps[1:])) == sorted(pairs_of(steps[:1]))


def test_a_random_sampler_is_kept_equal_on_all_ranks(runs):
    epochs = [[id for steps in ranks for id, _ in pairs_of(steps)] for ranks in zip(*runs["sampled"], strict=True)]
    assert len(set(map(tuple, epochs))) == 3 and all(set(epoch) == set(range(47)) for epoch in epochs)


def test_gathering_drops_the_padding(runs):
    for run_in_order, shuffled, predicted in zip(
        runs["gathered"], runs["gathered shuffled"], runs["predicted"], strict=True
    ):
        assert run_in_order == sorted(shuffled) == predicted == list(range(47))


def test_accumulation_sees_the_end_of_the_epoch(runs):
    assert all(flags == [False, False, True, True] for flags in runs["synchronised"])


def test_skipping_resumes_an_epoch(runs):
    assert runs["skipped"] == [[epochs[1][3:], epochs[2]] for epochs in runs["prepared"]]


def test_set_epoch_moves_on_from_an_epoch_that_was_cut_short(runs):
    assert runs["cut short"] == [[epoch[:3] for epoch in epochs] for epochs in runs["prepared"]]


def test_an_epoch_that_was_cut_short_cannot_come_again(runs):
    assert all("loader.set_epoch" in message for message in runs["refusal"])


def test_trainer_has_the_same_epochs_and_resumes_them(runs):
    assert runs["trained"] == [[step for epoch in epochs for step in epoch] for epochs in runs["prepared"]]
    for done in (2, 4, 6):
        assert runs[f"trained from {done}"] == [steps[done:] for steps in runs["trained"]]
