"""A dataset in Paddle's own DataLoader, in static-graph mode.

python examples/paddle_static.py cells.h5
"""

import sys

import paddle

import chunkstore
from chunkstore.transforms import Cast

# Paddle would read uint16 as bfloat16.
dataset = chunkstore.open(sys.argv[1], fields=["image", "label"]).with_transforms([Cast({"image": "float32"})])

paddle.enable_static()
image = paddle.static.data("image", [None, *dataset.fields["image"].shape], "float32")
label = paddle.static.data("label", [None], "int64")
scores = paddle.static.nn.fc(image / 4095, len(dataset.fields["label"].classes))
loss = paddle.nn.functional.cross_entropy(scores, label)
paddle.optimizer.SGD(0.01).minimize(loss)
brightest = image.max()

executor = paddle.static.Executor(paddle.CPUPlace())
executor.run(paddle.static.default_startup_program())
for feed in paddle.io.DataLoader(
    dataset, [image, label], paddle.CPUPlace(), return_list=False, batch_size=8, shuffle=True
):
    print("loss {:.3f}, brightest {:.0f}".format(*executor.run(feed=feed, fetch_list=[loss, brightest])))
