"""Saving a loader's place, and carrying on from it."""

import itertools
import json

import pytest
from samples import ids_of, numbered

import chunkstore
from chunkstore import ChunkstoreError, Loader
from chunkstore.fields.table import Table

MODES = [{"shuffle": False}, {"shuffle": True}, {"shuffle": "block"}, {"weights": range(1, 24)}]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return chunkstore.open(numbered(tmp_path_factory.mktemp("resume") / "store.zarr", 2300)).subset(range(0, 2300, 100))


def draw(sample, rng):
    return sample | {"draw": rng.random()}


def steps(loader):
    while True:
        for batch in loader:
            yield batch["id"].tolist(), batch["draw"].tolist()


def restored(loader, state):
    loader.load_state_dict(json.loads(json.dumps(state)))
    return loader


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("options", [{}, {"drop_last": True}, {"rank": 1, "world_size": 2}])
def test_resuming_from_every_step_repeats_samples_and_augmentations(dataset, mode, options):
    def make(**more):
        return Loader(dataset, 4, transforms=[draw], **mode, **options, **more)

    loader = make(seed=5)
    run, states = steps(loader), [loader.state_dict()]
    unbroken = []
    for _ in range(2 * len(loader) + 2):
        unbroken.append(next(run))
        states.append(loader.state_dict())
    for step, state in enumerate(states):
        assert (
            list(itertools.islice(steps(restored(make(num_workers=step % 3), state)), len(unbroken) - step))
            == unbroken[step:]
        )


def test_a_restored_loader_can_be_saved_again(dataset):
    unbroken = list(itertools.islice(steps(Loader(dataset, 2, True, seed=0, transforms=[draw])), 16))
    joined, loader = [], Loader(dataset, 2, True, transforms=[draw])
    for _ in range(8):
        joined += itertools.islice(steps(loader), 2)
        loader = restored(Loader(dataset, 2, True, transforms=[draw]), loader.state_dict())
    assert joined == unbroken


def test_a_state_saved_after_the_loop_begins_the_next_epoch(dataset):
    loader = Loader(dataset, 4, True)
    list(loader)
    assert ids_of(restored(Loader(dataset, 4, True), loader.state_dict())) == ids_of(loader)


def test_set_epoch_keeps_a_restored_position_only_in_its_epoch(dataset):
    loader = Loader(dataset, 4, True)
    loader.set_epoch(3)
    batches = iter(loader)
    next(batches)
    state, rest = loader.state_dict(), ids_of(batches)
    again = restored(Loader(dataset, 4, True), state)
    again.set_epoch(3)
    assert ids_of(again) == rest
    restored(again, state).set_epoch(4)
    assert ids_of(again) == ids_of(loader)


@pytest.mark.parametrize(("world_size", "batch_size"), [(1, 5), (3, 2), (4, 1)])
def test_another_world_size_loses_no_sample_and_repeats_only_padding(dataset, world_size, batch_size):
    before = [Loader(dataset, 3, True, rank=rank, world_size=2) for rank in (0, 1)]
    seen = [index for loader in before for index in ids_of(itertools.islice(loader, 2))]
    assert before[0].state_dict() == before[1].state_dict()
    for rank in range(world_size):
        seen += ids_of(
            restored(Loader(dataset, batch_size, True, rank=rank, world_size=world_size), before[0].state_dict())
        )
    assert set(seen) == set(dataset.indices.tolist()) and len(seen) == 23 + -11 % world_size


def test_restoring_reads_nothing_that_came_before(dataset, monkeypatch):
    loader = Loader(dataset, 4, True, num_workers=0)
    before = ids_of(itertools.islice(loader, 4))
    read, original = [], Table.read
    monkeypatch.setattr(
        Table, "read", lambda self, indices, *how: read.extend(indices) or original(self, indices, *how)
    )
    assert sorted(ids_of(restored(Loader(dataset, 4, True), loader.state_dict()))) == sorted(read)
    assert len(read) == 7 and not set(read) & set(before)


def test_a_state_from_other_data_is_refused(dataset, tmp_path):
    state = Loader(dataset, 4, True).state_dict()
    other_store = chunkstore.open(numbered(tmp_path / "other.h5", 2301)).subset(dataset.indices)
    others = {
        "store": Loader(other_store, 4, True),
        "subset": Loader(dataset.subset(range(22, -1, -1)), 4, True),
        "shuffle": Loader(dataset, 4, "block"),
        "weights": Loader(dataset, 4, weights=[1] * 23),
    }
    for part, loader in others.items():
        with pytest.raises(ChunkstoreError, match=f"another {part}"):
            loader.load_state_dict(state)
    for change, message in (
        ({"version": 2}, "upgrade"),
        ({"position": 24}, "does not exist"),
        ({"epoch": "1"}, "not a state"),
    ):
        with pytest.raises(ChunkstoreError, match=message):
            Loader(dataset, 4, True).load_state_dict(state | change)


def test_a_block_shuffle_changes_world_size_only_between_epochs(dataset):
    loader = Loader(dataset, 4, "block", rank=0, world_size=2)
    batches = iter(loader)
    next(batches)
    with pytest.raises(ChunkstoreError, match="world size"):
        restored(Loader(dataset, 4, "block"), loader.state_dict())
    list(batches)
    assert len(ids_of(restored(Loader(dataset, 4, "block"), loader.state_dict()))) == 23


def test_a_samplers_place_cannot_be_saved(dataset):
    with pytest.raises(ChunkstoreError, match="sampler"):
        Loader(dataset, sampler=[0]).state_dict()


@pytest.mark.parametrize("folder", ["version-1-auto", "version-2-auto"])
def test_states_of_earlier_releases_resume_exactly(earlier, folder):
    for saved in json.loads((earlier / folder / "states.json").read_text()):
        loader = Loader(earlier / folder / "store.h5", 4, transforms=[draw], **saved["options"])
        found = itertools.islice(steps(restored(loader, saved["state"])), len(saved["rest"]))
        assert list(map(list, found)) == saved["rest"]
