"""Training under Lightning for two epochs, and for two more from the checkpoint.

python examples/lightning_fit.py cells.h5 [RANKS]
"""

import sys

import lightning
import torch
from torch import nn

import chunkstore
from chunkstore.transforms import Normalize, RandomCrop, RandomFlip


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Flatten(), nn.Linear(48 * 48, 2))

    def training_step(self, batch, index):
        return nn.functional.cross_entropy(self.layers(batch["image"]), batch["label"])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.001)


transforms = [RandomCrop(48), RandomFlip(), Normalize(0.1, 0.2, scale=1 / 4095)]
loader = chunkstore.Loader(sys.argv[1], 8, shuffle=True, transforms=transforms, world_size="auto", to="torch")

ranks, checkpoint = int(sys.argv[2]) if len(sys.argv) > 2 else 1, None
for epochs in (2, 4):
    trainer = lightning.Trainer(max_epochs=epochs, devices=ranks, logger=False, enable_progress_bar=False)
    trainer.fit(Classifier(), loader, ckpt_path=checkpoint)
    checkpoint = trainer.checkpoint_callback.best_model_path
    trainer.print(f"epoch {trainer.current_epoch}, step {trainer.global_step}")
