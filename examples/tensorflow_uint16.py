"""uint16 images into tf.data and model.fit.

python examples/tensorflow_uint16.py cells.h5
"""

import sys

from tensorflow import keras

import chunkstore

loader = chunkstore.Loader(sys.argv[1], 8, shuffle=True, fields=["image", "label"], as_tuple=True)
dataset = loader.as_tf_dataset()
print(dataset.element_spec)

fields = loader.dataset.fields
model = keras.Sequential(
    [
        keras.Input(fields["image"].shape, dtype="uint16"),
        keras.layers.Rescaling(1 / 4095),
        keras.layers.Flatten(),
        keras.layers.Dense(len(fields["label"].classes)),
    ]
)
model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
model.fit(dataset, epochs=3, shuffle=False, verbose=2)
