"""What Lightning saves of a module that holds a remote dataset."""

import pytest
from samples import numbered

import chunkstore
from benchmarks.server import FileServer

lightning, torch = pytest.importorskip("lightning"), pytest.importorskip("torch")
pytest.importorskip("obstore")


class Module(lightning.LightningModule):
    def __init__(self, dataset):
        super().__init__()
        self.save_hyperparameters()
        self.weight = torch.nn.Parameter(torch.ones(()))

    def train_dataloader(self):
        return chunkstore.Loader(self.hparams.dataset, 2, fields=["id"], to="torch")

    def training_step(self, batch):
        return self.weight * batch["id"].sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def test_no_credential_is_in_a_checkpoint_or_in_the_logs(tmp_path):
    numbered(tmp_path / "store.h5", 4)
    options = {"client_options": {"default_headers": {"Authorization": "Bearer made-up-token"}}}
    with FileServer(tmp_path).running() as server:
        dataset = chunkstore.open(f"{server.url}/store.h5?sig=made-up-signature", storage_options=options)
        trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, default_root_dir=tmp_path, log_every_n_steps=1)
        trainer.fit(Module(dataset))
    (checkpoint,), (log,) = tmp_path.rglob("*.ckpt"), tmp_path.rglob("hparams.yaml")
    for saved in (checkpoint.read_bytes(), log.read_bytes()):
        assert b"store.h5" in saved and b"made-up" not in saved
    assert len(Module.load_from_checkpoint(checkpoint, weights_only=False).hparams.dataset) == 4
