"""Under Keras each epoch is another of the loader's, and `set_epoch` in a callback resumes a run."""

import pytest
from recording import epochs_of, loader_of


def recorded(step):
    return sum(place * (id * 100 + draw % 100) for place, (id, draw) in enumerate(step, 1))


@pytest.mark.parametrize(
    ("backend", "method"), [("torch", "as_torch"), ("jax", "as_torch"), ("tensorflow", "as_tf_dataset")]
)
def test_fit(launch, backend, method):
    store, runs = launch("keras_job.py", method, needs=["keras", backend], KERAS_BACKEND=backend)
    epochs = [list(map(recorded, epoch)) for epoch in epochs_of(loader_of(12, store), 10)]

    def numbers(name):
        (steps,) = runs[name]
        return [epochs.index(steps[first : first + 4]) for first in range(0, len(steps), 4)]

    assert len(set(numbers("plain"))) == 3
    assert (numbers("chosen"), numbers("resumed")) == ([0, 1, 2], [1, 2])
