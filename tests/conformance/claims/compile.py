"""Claims from lesson 18 about code that Inductor has compiled for CUDA."""

from conformance.claim import Claim


def _compiled(name, result, options="fullgraph=True", **figures):
    setup = f"""
        x = torch.ones(8, device=device)
        compiled = torch.compile(lambda x: {result}, {options})
        compiled(x)
    """
    return Claim(name, "compiled(x)", setup, warm=False, simulated=False, **figures)


CLAIMS = [
    Claim(
        "three elementwise operators, eagerly",
        "(x.exp() + 1).log()",
        "x = torch.ones(8, device=device)",
        waits=0,
        launches=3,
    ),
    _compiled("three elementwise operators, fused", "(x.exp() + 1).log()", waits=0, launches=1),
    _compiled("a branch breaks the graph and waits", "x * 2 if x.sum() > 1 else x", "", waits=1),
    _compiled("an item that goes back into arithmetic", "x / x.max().item()", waits=0),
    _compiled("an item that becomes a size", "x.new_ones(x.long().sum().item())", waits=1),
    _compiled("a mask in a full graph waits", "x[x > 0].mean()", waits=1),
    _compiled("a mask and an item wait once", "x - x[x > 0].mean().item()", waits=1),
    _compiled(
        "cond in a full graph waits",
        "torch.cond(x.sum() > 1, lambda x: x * 2, lambda x: x * 3, (x,))",
        waits=1,
    ),
]
