"""Training and evaluating a small vision transformer with Hugging Face's Trainer.

python examples/transformers_trainer.py cells.h5    (or the same under torchrun)
"""

import sys

import torch
import transformers

import chunkstore
from chunkstore.transforms import ChannelsFirst, Normalize, RandomFlip

BATCH_SIZE = 4


class Trainer(transformers.Trainer):
    """Takes chunkstore Loaders where it would take datasets."""

    def get_train_dataloader(self):
        return self.accelerator.prepare(self.train_dataset.as_torch())

    def get_eval_dataloader(self, eval_dataset=None):
        return self.get_test_dataloader(self.eval_dataset if eval_dataset is None else eval_dataset)

    def get_test_dataloader(self, test_dataset):
        return self.accelerator.prepare(test_dataset.as_torch())


dataset = chunkstore.open(sys.argv[1], fields={"pixel_values": "image", "labels": "label"})
train, validation = dataset.split([0.75, 0.25], stratify="labels")
prepare = [Normalize(0.1, 0.2, scale=1 / 4095), ChannelsFirst()]
train_loader = chunkstore.Loader(train, BATCH_SIZE, shuffle=True, transforms=[RandomFlip(), *prepare], world_size=1)
validation_loader = chunkstore.Loader(validation, BATCH_SIZE, transforms=prepare, world_size=1)

config = transformers.ViTConfig(
    image_size=64, num_channels=1, hidden_size=24, intermediate_size=48, num_hidden_layers=1, num_labels=2
)
arguments = transformers.TrainingArguments(
    "checkpoints",
    per_device_train_batch_size=BATCH_SIZE,
    per_device_eval_batch_size=BATCH_SIZE,
    num_train_epochs=2,
    eval_strategy="epoch",
    use_cpu=not torch.cuda.is_available(),
    report_to="none",
)
model = transformers.ViTForImageClassification(config)
trainer = Trainer(model, arguments, train_dataset=train_loader, eval_dataset=validation_loader)
trainer.train()
print(f"{len(trainer.predict(validation_loader).predictions)} predictions for {len(validation)} samples")
