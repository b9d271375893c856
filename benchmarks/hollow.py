"""Measures the hollow runtime's overhead on a Llama of 8 billion parameters.

Run it with the Python that has torch's CUDA build: PYTHONPATH=course python benchmarks/hollow.py

Results are ratios of CPU times from one run. Each variant runs in its own process, builds the model
and takes three steps.
"""

import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

from hostwait import hollow
from hostwait.trace.trace import Trace

WIDTH, LAYERS, HEADS, GROUPS, WORDS, LENGTH = 4096, 32, 32, 8, 128256, 1024


def llama(width: int) -> Any:
    import torch
    from torch import nn
    from torch.nn import functional as F

    def linear(inputs: int, outputs: int) -> nn.Module:
        return nn.Linear(inputs, outputs, bias=False, dtype=torch.bfloat16)

    def norm() -> nn.Module:
        return nn.RMSNorm(width, dtype=torch.bfloat16)

    def rotated(x: torch.Tensor) -> torch.Tensor:
        angle = torch.arange(LENGTH, device=x.device)[:, None].to(x.dtype)
        left, right = x.chunk(2, -1)
        return x * angle.cos() + torch.cat((-right, left), -1) * angle.sin()

    class Layer(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            shared, inner = width * GROUPS // HEADS, width * 7 // 2
            self.heads = nn.ModuleList(linear(width, size) for size in (width, shared, shared))
            self.mix, self.down = linear(width, width), linear(inner, width)
            self.gate, self.up = linear(width, inner), linear(width, inner)
            self.first, self.second = norm(), norm()

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            y = self.first(x)
            q, k, v = (f(y).unflatten(2, (-1, width // HEADS)).transpose(1, 2) for f in self.heads)
            y = F.scaled_dot_product_attention(
                rotated(q), rotated(k), v, is_causal=True, enable_gqa=True
            )
            x = x + self.mix(y.transpose(1, 2).flatten(2))
            y = self.second(x)
            return x + self.down(F.silu(self.gate(y)) * self.up(y))

    words = nn.Embedding(WORDS, width, dtype=torch.bfloat16)
    return nn.Sequential(words, *(Layer() for _ in range(LAYERS)), norm(), linear(width, WORDS))


def three_steps(model: Any, batch: int) -> float:
    import torch

    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    start = time.process_time()
    for _ in range(3):
        tokens = torch.randint(WORDS, (batch, LENGTH), device="cuda")
        scores = model(tokens).flatten(0, 1).float()
        torch.nn.functional.cross_entropy(scores, tokens.flatten()).backward()
        optimizer.step()
        optimizer.zero_grad()
    return time.process_time() - start


def importing() -> float:
    start = time.process_time()
    import torch  # noqa: F401

    return time.process_time() - start


def on_hollow(sizes: list[tuple[int, int]]) -> tuple[list[float], int]:
    """Returns the time for each width and batch size, and the peak RAM. Models start on the CPU."""
    times = []
    for width, batch in sizes:
        with hollow.session.devices(1, 4 << 40), hollow.session.recording(Trace()):
            times.append(three_steps(llama(width).cuda(), batch))
    return times, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10


def on_fake_tensors() -> float:
    # Backward on fake CUDA tensors needs a device, so start the runtime without our wrappers.
    from hostwait.hollow.driver import build, runtime

    runtime.Runtime(build.built())
    import torch
    from torch._subclasses import FakeTensorMode

    with FakeTensorMode(), torch.device("cuda"):
        model = llama(WIDTH)
    with model[0].weight.fake_mode:
        return three_steps(model, 1)


def apart(function: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def main() -> None:
    if problem := hollow.missing():
        raise SystemExit(problem)
    (base, batched, wide), memory = apart(on_hollow, [(WIDTH, 1), (WIDTH, 16), (2 * WIDTH, 1)])
    fake, imported = apart(on_fake_tensors), apart(importing)
    print(f"Host memory                           {memory / 1e9:5.2f} GB")
    print(f"Three steps                           {base:5.2f} s")
    print(f"  against import torch                {base / imported:5.2f}")
    print(f"  against FakeTensorMode              {base / fake:5.2f}")
    print(f"A batch of 16, against a batch of 1   {batched / base:5.2f}")
    print(f"Twice the width, against the first    {wide / base:5.2f}")


if __name__ == "__main__":
    main()
