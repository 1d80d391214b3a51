"""Keras's `fit`, unbroken and resumed. The argument is the loader's method that feeds it."""

import sys

import keras
import numpy as np
from recording import draw, loader_of, write_down


class Recorder(keras.metrics.Metric):
    """The last batch's targets, weighted by their places. Every backend can compile that."""

    def __init__(self):
        super().__init__(name="recorded")
        self.total = self.add_variable((), "zeros", dtype="int32")

    def update_state(self, expected, found, sample_weight=None):
        values = keras.ops.cast(keras.ops.reshape(expected, [-1]), "int32")
        self.total.assign(keras.ops.sum(values * keras.ops.cumsum(keras.ops.ones_like(values))))

    def result(self):
        return keras.ops.convert_to_tensor(self.total)


def fit(initial_epoch, chooses):
    loader = loader_of(12, seed=0, fields={"x": "id", "id": "id"}, transforms=[draw, as_target], as_tuple=True)
    model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.0), "mae", metrics=[Recorder()])
    steps = []
    callback = keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda epoch, logs: chooses and loader.set_epoch(epoch),
        on_train_batch_end=lambda step, logs: steps.append(int(logs["recorded"])),
    )
    data = getattr(loader, sys.argv[1])()
    model.fit(data, epochs=3, initial_epoch=initial_epoch, callbacks=[callback], shuffle=False, verbose=0)
    return steps


def as_target(sample, rng):
    return {"x": np.float32([0]), "id": np.float32([sample["id"] * 100 + sample["draw"] % 100])}


if __name__ == "__main__":
    write_down(0, {"plain": fit(0, False), "chosen": fit(0, True), "resumed": fit(1, True)})
