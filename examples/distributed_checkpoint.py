"""Training on several ranks, which carries on from its checkpoint when it is run again.

torchrun --nproc-per-node 2 examples/distributed_checkpoint.py cells.h5 STEPS
"""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import chunkstore
from chunkstore.transforms import Normalize, RandomCrop, RandomFlip

dist.init_process_group("gloo")
torch.manual_seed(0)
transforms = [RandomCrop(48), RandomFlip(), Normalize(0.1, 0.2, scale=1 / 4095)]
loader = chunkstore.Loader(sys.argv[1], 4, shuffle=True, transforms=transforms, world_size="auto", to="torch")
model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Flatten(), nn.Linear(48 * 48, 2)))
optimizer = torch.optim.SGD(model.parameters(), 0.001, momentum=0.9)
parts = {"model": model, "optimizer": optimizer, "loader": loader}

checkpoint, step, steps = Path("checkpoint.pt"), 0, int(sys.argv[2])
if checkpoint.exists():
    saved = torch.load(checkpoint)
    step = saved["step"]
    for name, part in parts.items():
        part.load_state_dict(saved[name])

while step < steps:
    for batch in loader:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(batch["image"]), batch["label"])
        loss.backward()
        optimizer.step()
        step += 1
        if dist.get_rank() == 0:  # The loader's state is the same on every rank.
            print(f"step {step}: loss {loss.item():.6f}")
            torch.save({"step": step} | {name: part.state_dict() for name, part in parts.items()}, "checkpoint.tmp")
            Path("checkpoint.tmp").replace(checkpoint)
        if step == steps:
            break
dist.barrier()
dist.destroy_process_group()
