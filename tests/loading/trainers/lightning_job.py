"""Lightning's `fit` in many settings, unbroken and resumed. The arguments are the strategy, and perhaps a folder of
earlier checkpoints to resume."""

import os
import shutil
import sys
from functools import partial
from pathlib import Path

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint
from recording import loader_of, step_of, write_down

from chunkstore import DataError

STRATEGY = sys.argv[1]
RANKS = 1 if STRATEGY == "auto" else 2
loader = partial(loader_of, 12 // RANKS, world_size="auto", to="torch")  # Four steps an epoch.


class Model(lightning.LightningModule):
    def __init__(self, name, build, estimates):
        super().__init__()
        self.name, self.build, self.steps, self.layer = name, build, [], torch.nn.Linear(1, 1)
        self.estimates = estimates

    def train_dataloader(self):
        return self.build()

    def training_step(self, batch, index):
        batch = batch[0] if isinstance(batch, list) else batch
        self.steps.append(step_of(batch))
        return self.layer(batch["id"].float()[:, None]).mean() * 0

    def validation_step(self, batch, index):
        pass

    def configure_optimizers(self):
        assert not self.estimates or self.trainer.estimated_stepping_batches == 12
        return torch.optim.SGD(self.parameters(), 0.1)

    def on_train_end(self):
        write_down(self.global_rank, {self.name: self.steps})


def fit(name, build=loader, inside=False, resume=None, validates=False, estimates=False, callbacks=(), **options):
    keep = partial(ModelCheckpoint, name, save_top_k=-1, auto_insert_metric_name=False)
    savers = [] if resume else [keep("epoch{epoch}"), keep("step{step}", every_n_train_steps=1)]
    trainer = lightning.Trainer(
        **{"max_epochs": None if "max_steps" in options else 3, "limit_val_batches": 3 if validates else 0} | options,
        accelerator="cpu",
        devices=RANKS,
        strategy=STRATEGY,
        callbacks=[*savers, *callbacks],
        enable_checkpointing=not resume,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    given = {} if inside else {"train_dataloaders": build(), "val_dataloaders": loader_of(2, world_size="auto")}
    if resume:
        name, given["ckpt_path"] = f"{name} from {resume}", f"{name}/{resume}.ckpt"
    trainer.fit(Model(name, build, estimates), **given)


def fit_and_resume(name, checkpoints, **options):
    for resume in (None, *checkpoints.split()):
        fit(name, resume=resume, **options)


def sampled():
    sampler = torch.utils.data.DistributedSampler(range(47), RANKS, 0 if RANKS == 1 else None)
    return loader(shuffle=False, sampler=sampler)


def measured_and_peeked():
    built = loader()
    len(built), next(iter(built)), next(iter(built))
    return built


def main():
    if RANKS > 1:  # First, while the ranks have not met.
        fit("early", measured_and_peeked)
    fit_and_resume("limited", "epoch0 step3 step4", limit_train_batches=2)
    if STRATEGY == "ddp_fork":
        with pytest.raises(Exception, match="shows 2 ranks"):
            fit("unsaid", lambda: loader(world_size=None))
        return
    fit_and_resume("plain", "epoch0 epoch1 step1 step4 step6 step8")
    fit_and_resume("estimated", "epoch0 step1 step4 step6", estimates=True)
    fit_and_resume("estimated by steps", "epoch0 step6", estimates=True, max_steps=12)
    fit_and_resume("cycled", "epoch0 step4 step6", build=lambda: [loader(drop_last=True), loader()])
    fit_and_resume("validated", "epoch0 step4 step6 step7", validates=True, val_check_interval=2)
    fit_and_resume("reloaded", "epoch0 step4 step6", inside=True, reload_dataloaders_every_n_epochs=1)
    fit_and_resume("reloaded seldom", "epoch0 epoch1", inside=True, reload_dataloaders_every_n_epochs=2)
    kept = loader()
    fit_and_resume("kept", "epoch0 step6", build=lambda: kept, reload_dataloaders_every_n_epochs=1)
    fit_and_resume("by steps", "epoch0 step4 step6", max_steps=12)
    fit_and_resume("limited by steps", "epoch0 step2", max_steps=6, limit_train_batches=2)
    fit_and_resume("sampled by steps", "epoch0", build=sampled, inside=True, max_steps=12)
    fit_and_resume("reloaded by steps", "epoch0", inside=True, reload_dataloaders_every_n_epochs=1, max_steps=12)
    fit("stopped", max_steps=6)
    fit("stopped", resume="epoch1", max_steps=12)
    fit_and_resume("sampled", "epoch0 step4 step6", build=sampled, inside=True)
    fit_and_resume("lent", "epoch0", build=lambda: loader(world_size=1).as_torch())
    peek = LambdaCallback(on_train_start=lambda trainer, _: trainer.global_rank or next(iter(trainer.train_dataloader)))
    fit_and_resume("peeked", "epoch0 step6", callbacks=[peek])
    choose = LambdaCallback(
        on_train_epoch_start=lambda trainer, _: trainer.train_dataloader.set_epoch(trainer.current_epoch)
    )
    fit_and_resume("chosen", "epoch0 step6", callbacks=[choose])
    if RANKS == 1:
        random = partial(loader, shuffle=False, sampler=torch.utils.data.RandomSampler(range(47)))
        fit("random", random)
        with pytest.raises(DataError, match=r"another order.*end of an epoch"):
            fit("random", random, resume="step6")
        fit("random", random, resume="epoch0")


def resume_earlier(folder):
    if "LOCAL_RANK" not in os.environ:  # Lightning has yet to start the other rank.
        shutil.copytree(folder, ".", dirs_exist_ok=True)
    settings = {
        "plain": {"estimates": True},
        "limited": {"limit_train_batches": 2},
        "reloaded by steps": {"inside": True, "reload_dataloaders_every_n_epochs": 1, "max_steps": 12},
        "sampled": {"build": sampled, "inside": True},
    }
    for path in sorted(folder.glob("*/*.ckpt")):
        fit(path.parent.name, resume=path.stem, **settings[path.parent.name])


if __name__ == "__main__":
    resume_earlier(Path(sys.argv[2])) if len(sys.argv) > 2 else main()
