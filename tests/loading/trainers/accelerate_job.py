"""`as_torch` under Accelerate, Hugging Face's Trainer and Fabric."""

import itertools
import os

import pytest
import torch
import transformers
from accelerate import Accelerator, DataLoaderConfiguration
from lightning.fabric import Fabric
from recording import epochs_of, loader_of, step_of, write_down

from chunkstore import UsageError

RANKS = int(os.environ.get("WORLD_SIZE", 1))
BATCH_SIZE = 12 // RANKS  # Four steps an epoch.


def as_torch(seed=0, **options):
    return loader_of(BATCH_SIZE, world_size=1, seed=seed, **options).as_torch()


def under_accelerate():
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=3)
    results = {"prepared": epochs_of(accelerator.prepare(as_torch()), 3)}
    for name, options in (("gathered", {"shuffle": False}), ("gathered shuffled", {})):
        batches = accelerator.prepare(as_torch(**options))
        results[name] = [each for batch in batches for each in accelerator.gather_for_metrics(batch["id"]).tolist()]

    prepared = accelerator.prepare(as_torch())
    prepared.set_epoch(1)
    results["skipped"] = epochs_of(accelerator.skip_first_batches(prepared, 3), 1)
    prepared.set_epoch(2)
    results["skipped"] += epochs_of(prepared, 1)

    loader, results["cut short"] = loader_of(BATCH_SIZE, world_size=1), []
    prepared = accelerator.prepare(loader.as_torch())
    for epoch in range(3):
        loader.set_epoch(epoch)
        results["cut short"].append(list(map(step_of, itertools.islice(prepared, 3))))

    prepared = accelerator.prepare(as_torch())
    next(iter(prepared))
    list(itertools.islice(prepared, 2))
    list(accelerator.skip_first_batches(prepared, 2))
    list(itertools.islice(prepared, 3))
    with pytest.raises(UsageError) as refusal:
        list(itertools.islice(prepared, 3))
    results["refusal"] = str(refusal.value)
    prepared.set_epoch(0)
    assert len(list(prepared)) == 4

    model, prepared = accelerator.prepare(torch.nn.Linear(1, 1), as_torch())
    results["synchronised"] = []
    for _ in prepared:
        with accelerator.accumulate(model):
            results["synchronised"].append(accelerator.sync_gradients)

    torch.manual_seed(accelerator.process_index)
    sampler = torch.utils.data.RandomSampler(range(47))
    results["sampled"] = epochs_of(accelerator.prepare(as_torch(shuffle=False, sampler=sampler)), 3)
    splitting = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(split_batches=True))
    results["split"] = epochs_of(splitting.prepare(loader_of(12, world_size=1, seed=0).as_torch()), 3)
    return results


def under_fabric():
    fabric = Fabric(accelerator="cpu", devices=RANKS)
    fabric.launch()
    return {"fabric": epochs_of(fabric.setup_dataloaders(as_torch()), 3)}


class Model(torch.nn.Linear):
    def __init__(self):
        super().__init__(1, 1)
        self.steps = []

    def forward(self, id, draw):
        self.steps.append(step_of({"id": id, "draw": draw}))
        return {"loss": super().forward(id.float()[:, None]).mean() * 0, "logits": id}


class Trainer(transformers.Trainer):
    def get_train_dataloader(self):
        return self.accelerator.prepare(as_torch(seed=None))  # Its count outranks the loaders that have run before.

    def get_test_dataloader(self, test_dataset):
        return self.accelerator.prepare(test_dataset.as_torch())


def under_trainer():
    results = {}
    for name, resume in (("trained", None), *((f"trained from {n}", f"out/checkpoint-{n}") for n in (2, 4, 6))):
        arguments = transformers.TrainingArguments(
            "out",
            per_device_train_batch_size=BATCH_SIZE,
            num_train_epochs=3,
            save_strategy="no" if resume else "steps",
            save_steps=2,
            use_cpu=True,
            disable_tqdm=True,
            report_to="none",
        )
        trainer = Trainer(model := Model(), arguments)
        trainer.train(resume)
        trainer.accelerator.wait_for_everyone()
        results[name] = list(model.steps)
    predicted = trainer.predict(loader_of(BATCH_SIZE, shuffle=False, world_size=1)).predictions
    return results | {"predicted": (predicted[-1] if isinstance(predicted, tuple) else predicted).tolist()}


if __name__ == "__main__":
    write_down(os.environ.get("RANK", 0), under_accelerate() | under_trainer() | under_fabric())
