"""CUDA graphs: a capture runs nothing, and a replay is one launch on the captured memory."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import hostwait

pytestmark = pytest.mark.usefixtures("gpu")


def captured(function):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = function()
    return graph, result


def test_a_capture_runs_nothing_and_a_replay_runs_it_all_as_one_launch():
    x = torch.zeros(4, device="cuda")
    with hostwait.record() as capture:
        graph, y = captured(lambda: x[:2].add_(1).sum() * 2)
    assert (len(capture.launches), x.tolist(), y.isnan().item()) == (0, [0] * 4, True)
    with hostwait.record() as trace:
        graph.replay()
        graph.replay()
    assert (x.tolist(), y.item()) == ([2, 2, 0, 0], 8)
    assert [launch.end - launch.start for launch in trace.launches] == [6, 6]
    assert (trace.host_ms, trace.findings) == (0.024, [])


@pytest.mark.parametrize(
    "code",
    [
        lambda x, n: F.cross_entropy(x, n),
        lambda x, n: F.embedding(n, x),
        lambda x, n: F.one_hot(n, 3),
        lambda x, n: x[n],
        lambda x, n: x.clone().index_add_(0, n, x),
        lambda x, n: 7 // n,
        lambda x, n: F.binary_cross_entropy(n / 4, n / 4),
        lambda x, n: x.repeat_interleave(n, dim=0, output_size=4),
        lambda x, n: torch.gather(x, 1, n[:, None], out=x.new_empty(0)),
    ],
)
@pytest.mark.parametrize("garbage", [0, -12345])
def test_a_capture_reads_no_values(code, garbage):
    x, n = torch.rand(3, 3, device="cuda"), torch.full((3,), garbage, device="cuda")
    graph, y = captured(lambda: code(x, n))
    n.copy_(torch.tensor([1, 2, 1]))
    graph.replay()
    assert torch.equal(y, code(x, n))


def test_a_capture_still_checks_shapes_and_draws_no_random_numbers():
    x, before = torch.ones(2, 3, device="cuda"), torch.get_rng_state()
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        captured(lambda: x @ x)
    captured(lambda: F.dropout(x) + torch.rand(3, device="cuda"))
    assert torch.equal(torch.get_rng_state(), before)


def test_host_values_are_fixed_and_pinned_memory_is_read_again():
    x, scalar, pinned = torch.ones(2, device="cuda"), torch.tensor(3.0), torch.ones(2).pin_memory()
    graph, y = captured(
        lambda: (x * scalar + pinned.cuda(non_blocking=True)).to("cpu", non_blocking=True)
    )
    scalar.fill_(100), pinned.fill_(5), x.fill_(2)
    graph.replay()
    torch.cuda.synchronize()
    assert y.tolist() == [11, 11]


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.norm, self.out = nn.GRU(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 3)

    def forward(self, tokens):
        x = self.rnn(F.one_hot(tokens, 4).float())[0][None]
        x = F.scaled_dot_product_attention(x, x, x)[0].mean(0)
        return self.out(F.dropout(self.norm(x), 0.25))


def test_replayed_training_equals_eager_training():
    def train(model, replay):
        optimizer = torch.optim.AdamW(model.parameters(), capturable=True)
        tokens, labels = batches[0].clone(), torch.arange(5, device="cuda") % 3

        def step():
            optimizer.zero_grad()
            F.cross_entropy(model(tokens), labels).backward()
            optimizer.step()

        torch.manual_seed(1)
        step()
        run = captured(step)[0].replay if replay else step
        with hostwait.record() as trace:
            for batch in batches:
                tokens.copy_(batch)
                run()
        assert trace.findings == []
        return [value.tolist() for value in model.state_dict().values()]

    batches, model = torch.randint(4, (3, 2, 5), device="cuda"), Mixed().cuda()
    assert train(copy.deepcopy(model), replay=True) == train(model, replay=False)


@pytest.mark.parametrize(
    "wait",
    [
        lambda x: x.sum().item(),
        lambda x: x[x > 0],
        lambda x: torch.cuda.synchronize(),
        lambda x: torch.cuda.current_stream().query(),
    ],
)
def test_a_wait_spoils_the_capture_and_leaves_no_trace_of_it(wait):
    x, graph = torch.ones(2, device="cuda"), torch.cuda.CUDAGraph()
    failed = pytest.raises(torch.AcceleratorError, match=r"previous error during capture\n.*lambda")
    with failed as caught, torch.cuda.graph(graph):
        wait(x.add_(1))
    assert "not permitted when stream is capturing" in str(caught.value.__context__)
    assert x.tolist() == [1, 1]
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    with pytest.raises(RuntimeError, match="without a preceding successful capture"):
        graph.replay()


@pytest.mark.parametrize(
    ("code", "says"),
    [
        (lambda x: (x + 1).cpu(), "unless the CPU tensor is pinned"),
        (lambda x: (x + 1) + x.new_tensor(1.0), "unless the CPU tensor is pinned"),
        (lambda x: copy.deepcopy(x), "does not support capturing this kind of clone"),
    ],
)
def test_what_cannot_be_replayed_is_refused(code, says):
    x = torch.ones(2, device="cuda")
    with pytest.raises(RuntimeError, match=says):
        captured(lambda: code(x))


def test_a_graph_is_captured_once_and_on_a_side_stream():
    with pytest.raises(RuntimeError, match="non-default stream"):
        torch.cuda.CUDAGraph().capture_begin()
    with pytest.warns(UserWarning, match="is empty"):
        graph, seen = captured(torch.cuda.is_current_stream_capturing)
    assert (seen, torch.cuda.is_current_stream_capturing()) == (True, False)
    with pytest.raises(RuntimeError, match="already owns"), torch.cuda.graph(graph):
        pass
    assert torch.cuda.current_stream() == torch.cuda.default_stream()


def test_a_freed_input_is_a_finding(trace):
    inputs = [torch.ones(2, device="cuda")]
    graph, _ = captured(lambda: inputs[0] * 2)
    graph.replay()
    assert trace.findings == []
    inputs[0] = torch.zeros(2, device="cuda")
    graph.replay()
    (finding,) = trace.findings
    assert (finding.kind, "inputs[0] * 2" in finding.site.source) == ("freed-before-replay", True)


def test_a_replay_races_like_any_launch(trace):
    x = torch.ones(2, device="cuda")
    graph, y = captured(lambda: x * 2)
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.replay()
    y.sum()
    assert [finding.kind for finding in trace.findings] == ["stream-race"]


def test_inference_mode_holds_on_replay():
    with torch.inference_mode():
        x = torch.ones(2, device="cuda")
        graph, y = captured(lambda: F.linear(x.mul_(2), x[None]))
    graph.replay()
    assert y.tolist() == [8]


def test_a_stream_that_has_not_joined_runs_at_once_and_is_not_replayed():
    x, y, side = torch.zeros(1, device="cuda"), torch.zeros(1, device="cuda"), torch.cuda.Stream()

    def both():
        x.add_(1)
        with side:
            y.add_(1)

    graph, _ = captured(both)
    graph.replay(), graph.replay()
    assert (x.item(), y.item()) == (2, 1)


@pytest.mark.parametrize("too_soon", [False, True])
def test_branches_overlap_in_a_replay_and_can_race(too_soon):
    x, side = torch.ones(1, device="cuda"), torch.cuda.Stream()

    def branches():
        side.wait_stream(torch.cuda.current_stream())
        with side:
            hostwait.device_work(3)
            y = x * 2
        hostwait.device_work(2)
        z = (y if too_soon else x) + 1
        torch.cuda.current_stream().wait_stream(side)
        return y + z

    graph, result = captured(branches)
    with hostwait.record() as trace:
        graph.replay()
    assert trace.total_ms == pytest.approx(3, abs=0.05)
    assert [each.kind for each in trace.findings] == ["stream-race"] * too_soon
    assert too_soon or result.item() == 4


@pytest.mark.parametrize(
    ("order", "shares", "is_safe"),
    [((0, 1), True, True), ((1, 0), True, False), ((1, 0), False, True)],
)
def test_a_replay_overwrites_the_outputs_of_later_graphs_in_its_pool(trace, order, shares, is_safe):
    x, pool = torch.ones(4, device="cuda"), torch.cuda.graph_pool_handle() if shares else None
    graphs, outputs = [torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()], []
    for graph in graphs:
        with torch.cuda.graph(graph, pool):
            outputs.append(x * 2 + 1)
    for number in order * 2:
        graphs[number].replay()
        outputs[number].clone()
    assert not trace.findings
    outputs[0] + outputs[1]
    assert [each.kind for each in trace.findings] == ([] if is_safe else ["freed-before-replay"])


def test_graphed_callables_train_as_the_module_does(trace):
    batches, model = torch.randint(4, (3, 2, 5), device="cuda"), Mixed().cuda()
    twin = copy.deepcopy(model)
    torch.cuda.make_graphed_callables(model, (batches[0].clone(),))
    for batch in batches:
        for each in (model, twin):
            torch.manual_seed(0)
            each.zero_grad()
            each(batch).square().sum().backward()
        assert torch.equal(model.rnn.weight_ih_l0.grad, twin.rnn.weight_ih_l0.grad)
    assert not trace.findings
