"""Tests that torch.compile compiles CPU code, and runs eagerly if the device may be used."""

import pytest
import torch
from torch import nn

import hostwait


@pytest.fixture
def graphs():
    class Graphs(list):
        def backend(self, graph, inputs):
            self.append(graph)
            return graph.forward

    with hostwait.simulate():
        torch.compiler.reset()
        yield Graphs()


def branchy(x):
    y = x.sin()
    return y * 2 if y.sum() > 0 else y


def test_breaks_and_recompiles_are_real(graphs):
    compiled = torch.compile(branchy, backend=graphs.backend, dynamic=False)
    counts = []
    for size in (2, 2, 3):
        x = torch.ones(size)
        assert torch.equal(compiled(x), x.sin() * 2)
        counts.append(len(graphs))
    assert counts == [2, 2, 4]
    assert torch._dynamo.explain(branchy)(x).graph_break_count == 1
    assert torch.ones(1, device="cuda").is_cuda


def test_fullgraph_is_real_and_needs_no_c_compiler(graphs, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(torch._dynamo.exc.Unsupported, match="Data-dependent"):
        torch.compile(fullgraph=True)(branchy)(torch.ones(2))
    model, x = nn.Sequential(nn.Linear(2, 2)), torch.ones(2)
    with hostwait.record() as trace:
        assert torch.equal(torch.compile(model, fullgraph=True, mode="max-autotune")(x), model(x))
    assert "traced a call on host tensors" in trace.notes[-1]


def test_a_module_is_traced_until_it_moves(graphs):
    compiled = torch.compile(nn.Sequential(nn.Linear(2, 2)), backend=graphs.backend)
    compiled(torch.ones(2))
    assert compiled.cuda()(torch.ones(2, device="cuda")).is_cuda
    assert len(graphs) == 1


@pytest.mark.parametrize("way", ["argument", "method", "name", "closure", "object", "default"])
def test_a_call_that_may_use_the_device_runs_eagerly(graphs, way):
    class Mover:
        def move(self, x):
            return x.to("cuda:1")

    x, device, weight, mover = torch.ones(2), torch.device("cuda"), torch.ones(2).cuda(), Mover()
    function, x = {
        "argument": (branchy, weight),
        "method": (lambda x: branchy(x.cuda()), x),
        "name": (lambda x: branchy(x.to(device)), x),
        "closure": (lambda x: branchy(weight * x[0]), x),
        "object": (lambda x: branchy(mover.move(x)), x),
        "default": (lambda x: branchy(torch.ones(2)), x),
    }[way]
    with hostwait.record() as trace, torch.device("cuda" if way == "default" else "cpu"):
        assert torch.compile(function, backend=graphs.backend, fullgraph=True)(x).is_cuda
    assert not graphs
    assert trace.waits
    assert "ran eagerly" in trace.notes[-1]


def test_cond_on_the_device_reads_its_predicate(graphs):
    x = torch.ones(2, device="cuda")
    with hostwait.record() as trace:
        results = [torch.cond(x.sum() > limit, torch.neg, torch.clone, (x,)) for limit in (1, 3)]
    assert [result.tolist() for result in results] == [[-1, -1], [1, 1]]
    assert len(trace.waits) == 2
