"""A small training script to try `hostwait audit` on. It also runs under torchrun, with NCCL."""

import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

is_distributed = "RANK" in os.environ
if is_distributed:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")

model = nn.Sequential(nn.Linear(512, 2048), nn.ReLU(), nn.Linear(2048, 10)).cuda()
if is_distributed:
    model = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.AdamW(model.parameters())
inputs = torch.randn(20, 256, 512, device="cuda")
labels = torch.randint(10, (20, 256), device="cuda")

total = 0.0
for x, y in zip(inputs, labels, strict=True):
    loss = F.cross_entropy(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    total += loss.item()

if not is_distributed or dist.get_rank() == 0:
    print(f"Mean loss: {total / len(inputs):.3f}")
    torch.save(model.state_dict(), "model.pt")
if is_distributed:
    dist.destroy_process_group()
