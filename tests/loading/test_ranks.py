"""Finding out which rank a process is."""

import os
import pickle
import sys
from types import SimpleNamespace

import pytest
from samples import ids_of, numbered

import chunkstore
from chunkstore import ChunkstoreError, Loader

pytestmark = pytest.mark.filterwarnings("error")

ALLOCATION = {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "4", "SLURM_PROCID": "0"}
STEP = ALLOCATION | {"SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "4"}
SECOND_OF_THREE = {
    "srun": STEP | {"SLURM_STEP_NUM_TASKS": "3", "SLURM_PROCID": "1"},
    "srun with few variables": {"SLURM_STEP_ID": "0", "SLURM_NTASKS": "3", "SLURM_PROCID": "1"},
    "mpirun inside Slurm": STEP | {"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "3"},
    "srun from a Slurm shell": STEP | {"SLURM_STEP_NUM_TASKS": "3", "SLURM_PROCID": "1", "SLURM_PTY_PORT": "4000"},
    "Horovod": {"HOROVOD_RANK": "1", "HOROVOD_SIZE": "3"},
    "MVAPICH": {"MV2_COMM_WORLD_RANK": "1", "MV2_COMM_WORLD_SIZE": "3"},
    "mpiexec": {"PMI_RANK": "1", "PMI_SIZE": "3"},
    "Paddle inside Slurm": STEP | {"PADDLE_TRAINER_ID": "1", "PADDLE_TRAINERS_NUM": "3"},
}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return chunkstore.open(numbered(tmp_path_factory.mktemp("ranks") / "store.h5", 6))


@pytest.fixture
def launch(monkeypatch):
    return lambda variables: [monkeypatch.setenv(*pair) for pair in variables.items()]


@pytest.mark.parametrize("variables", SECOND_OF_THREE.values(), ids=SECOND_OF_THREE)
def test_a_launcher_is_followed_on_request_and_otherwise_refused(dataset, launch, variables):
    launch(variables)
    assert ids_of(Loader(dataset, world_size="auto")) == [1, 4]
    for options in ({}, {"sampler": range(6)}, {"sampler": [0]}):
        with pytest.raises(ChunkstoreError, match=r'shows 3 ranks.*world_size="auto".*world_size=1'):
            Loader(dataset, **options)
    assert ids_of(Loader(dataset, world_size=1)) == list(range(6))


def test_a_sampler_that_does_not_split_is_refused(dataset, launch):
    data = pytest.importorskip("torch").utils.data
    random = data.RandomSampler(dataset)
    early = Loader(dataset, sampler=random, world_size="auto")
    launch(SECOND_OF_THREE["mpiexec"])
    for options in (
        {"sampler": random},
        {"sampler": random, "rank": 1, "world_size": 3},
        {"sampler": data.SubsetRandomSampler([0, 1])},
        {"sampler": data.WeightedRandomSampler([1] * 6, 2)},
        {"sampler": data.DistributedSampler(dataset, 1, 0)},
        {"sampler": range(6)},
        {"batch_sampler": data.BatchSampler(random, 3, False)},
        {"batch_sampler": [[0, 1, 2], [3, 4, 5]]},
    ):
        with pytest.raises(ChunkstoreError, match="nothing shows that the sampler splits"):
            Loader(dataset, **{"world_size": "auto"} | options)
    with pytest.raises(ChunkstoreError, match="nothing shows that the sampler splits"):
        iter(early)
    assert sorted(ids_of(Loader(dataset, sampler=random, world_size=1))) == list(range(6))
    assert ids_of(Loader(dataset, sampler=iter([1, 4]), rank=1)) == [1, 4]


def test_a_sampler_that_splits_is_followed_and_told_each_epoch(dataset, launch):
    data = pytest.importorskip("torch").utils.data
    launch(SECOND_OF_THREE["mpiexec"])
    assert ids_of(Loader(dataset, sampler=range(1, 6, 3), world_size="auto")) == [1, 4]
    ours, theirs = (data.DistributedSampler(dataset, 3, 1) for _ in range(2))
    for options in ({"sampler": ours}, {"batch_sampler": data.BatchSampler(ours, 2, False), "world_size": "auto"}):
        loader = Loader(dataset, **options)
        for epoch in range(3):
            loader.set_epoch(epoch), theirs.set_epoch(epoch)
            assert ids_of(loader) == list(theirs)


@pytest.mark.parametrize(
    "variables",
    [
        ALLOCATION,
        STEP | {"SLURM_STEP_ID": "4294967290"},
        STEP | {"SLURM_PTY_PORT": "4000"},
        STEP | {"SLURM_STEP_NUM_TASKS": "1"},
        STEP | {"RANK": "0", "WORLD_SIZE": "1"},
    ],
    ids=["a batch script", "an interactive shell", "srun --pty", "a step of one task", "a torchrun in each task"],
)
def test_a_lone_process_in_a_slurm_job_is_one_rank(dataset, launch, variables):
    launch(variables)
    assert ids_of(Loader(dataset, world_size="auto")) == ids_of(Loader(dataset)) == list(range(6))


def test_the_first_task_of_an_srun_started_in_a_slurm_shell_is_no_shell(dataset, launch):
    launch(STEP | {"SLURM_PTY_PORT": "4000", "SLURM_TASK_PID": str(os.getpid())})
    assert ids_of(Loader(dataset, world_size="auto")) == [0, 4]


def test_jax_is_asked_only_once_its_processes_have_joined(dataset, monkeypatch):
    jax, distributed = SimpleNamespace(), SimpleNamespace(is_initialized=lambda: False)
    monkeypatch.setitem(sys.modules, "jax", jax)
    monkeypatch.setitem(sys.modules, "jax.distributed", distributed)
    loader = Loader(dataset, world_size="auto")
    assert len(loader) == 6
    distributed.is_initialized, jax.process_index, jax.process_count = (lambda: True), (lambda: 2), (lambda: 3)
    assert ids_of(loader) == [2, 5]


def test_ranks_may_appear_after_the_loader_and_then_they_stay(dataset, launch, monkeypatch):
    auto, unsaid = Loader(dataset, world_size="auto"), Loader(dataset)
    assert len(auto) == 6
    launch({"WORLD_SIZE": "2"})
    with pytest.raises(ChunkstoreError, match="RANK is not set"):
        len(auto)
    launch(STEP | {"RANK": "1"})
    assert ids_of(auto) == [1, 3, 5] and auto.state_dict()["world_size"] == 2
    for use in (len, iter):
        with pytest.raises(ChunkstoreError, match="shows 2 ranks"):
            use(unsaid)
    monkeypatch.delenv("WORLD_SIZE")
    assert ids_of(auto) == [1, 3, 5]


def test_a_loader_in_use_can_be_sent_to_a_spawned_rank(dataset):
    loader = Loader(dataset, 2, True, world_size="auto", persistent_workers=True)
    batches = iter(loader)
    next(batches)
    assert ids_of(pickle.loads(pickle.dumps(loader))) == ids_of(loader)
