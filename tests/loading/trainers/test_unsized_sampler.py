"""Lightning reads a batch ahead where a loader has no length, and counts it in the state that it saves."""

import pytest
from samples import numbered

import chunkstore

lightning, torch = pytest.importorskip("lightning"), pytest.importorskip("torch")


class Unsized:
    def __iter__(self):
        return iter(range(8))


class Sized(Unsized):
    def __len__(self):
        return 8


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

    def training_step(self, batch):
        self.seen += batch["id"].tolist()
        return self.weight * batch["id"].sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def resume(folder, sampler, name):
    """The samples of a run of two epochs that goes on from a checkpoint of another."""
    store, hooks = numbered(folder / "store.h5", 8, mode="w"), lightning.pytorch.callbacks
    savers = [
        hooks.ModelCheckpoint(folder, "within-{step}", every_n_train_steps=1, save_top_k=-1),
        hooks.ModelCheckpoint(folder, "after-{epoch}", save_top_k=-1),
    ]
    for callbacks, checkpoint in ((savers, None), ([], folder / name)):
        module, loader = Module(), chunkstore.Loader(store, 2, sampler=sampler, fields=["id"], to="torch")
        options = {"logger": False, "callbacks": callbacks, "enable_checkpointing": bool(callbacks)}
        lightning.Trainer(accelerator="cpu", max_epochs=2, **options).fit(module, loader, ckpt_path=checkpoint)
    return module.seen


def test_resuming_within_an_epoch_is_refused(tmp_path):
    with pytest.raises(chunkstore.UsageError, match="give the sampler a __len__, or resume from the end"):
        resume(tmp_path, Unsized(), "within-step=2.ckpt")


def test_it_resumes_with_a_length(tmp_path):
    assert resume(tmp_path, Sized(), "within-step=2.ckpt") == [4, 5, 6, 7, *range(8)]


def test_it_resumes_from_the_end_of_an_epoch(tmp_path):
    assert resume(tmp_path, Unsized(), "after-epoch=0.ckpt") == list(range(8))
