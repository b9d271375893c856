"""Tests training on the simulator: autograd, autocast, data loaders and random generators."""

import re
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

import hostwait
from hostwait.simulator import host_copy
from hostwait.simulator.ops import autocast
from hostwait.simulator.ops.operators import registered_for


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.layers = kind(8, 8, num_layers=2, dropout=0.2, batch_first=True)

    def forward(self, x):
        packed = nn.utils.rnn.pack_padded_sequence(x, [8, 6, 5, 2], batch_first=True)
        return nn.utils.rnn.pad_packed_sequence(self.layers(packed)[0])[0]


MODELS = {
    "convolution": lambda: nn.Sequential(
        nn.Conv1d(8, 4, 3), nn.BatchNorm1d(4), nn.ReLU(True), nn.MaxPool1d(2), nn.Dropout(0.2)
    ),
    "lstm": lambda: Recurrent(nn.LSTM),
    "gru": lambda: Recurrent(nn.GRU),
    "transformer": lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
}


@pytest.mark.parametrize("name", MODELS)
def test_training_gives_the_cpus_weights_bit_for_bit_and_never_waits(name):
    def train(device):
        torch.manual_seed(0)
        model, x = MODELS[name]().to(device), torch.randn(4, 8, 8, device=device)
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
        if device == "cuda":
            uploads = len(trace.waits)
        for _ in range(3):
            optimizer.zero_grad()
            model(x).square().mean().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        assert device == "cpu" or trace.waits[uploads:] == []
        return [host_copy(value) for value in model.state_dict().values()]

    expected = train("cpu")
    with hostwait.record() as trace:
        torch.testing.assert_close(train("cuda"), expected, rtol=0, atol=0)
    assert (trace.findings, trace.unknown) == ([], [])


def test_a_fused_kernel_notices_an_input_changed_in_place(gpu):
    x = torch.ones(3, 2, device="cuda")
    out, _ = nn.LSTM(2, 2).cuda()(x)
    x.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


@pytest.mark.parametrize("lower", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_autocast_chooses_cudas_dtypes(gpu, lower, mode):
    x, layer = torch.randn(4, 4, device="cuda"), nn.Linear(4, 4).cuda()
    with mode(), torch.autocast("cuda", lower):
        low = layer(x)
        attended = nn.MultiheadAttention(4, 2).cuda()(x, x, x, need_weights=False)[0]
        lowered = [low.relu(), torch.einsum("ij,jk", x, x), attended, low.sum(dtype=lower)]
        raised = [low.softmax(0), low.sum(), low**2, low.norm(), torch.addcmul(low, low, x)]
        raised += [F.cross_entropy(low, x.argmax(1)), F.layer_norm(low, [4]), x.cpu() @ x.cpu()]
        with torch.autocast("cuda", enabled=False):
            raised.append(x @ x)
        assert (x.double() @ x.double()).dtype == torch.float64
        with pytest.raises(RuntimeError, match="unsafe to autocast"):
            F.binary_cross_entropy(low.sigmoid(), low.sigmoid())
    assert {result.dtype for result in lowered} == {lower}
    assert {result.dtype for result in [*raised, x @ x]} == {torch.float32}


def test_the_autocast_lists_agree_with_torchs_header():
    header = Path(torch.__file__).parent / "include/ATen/autocast_mode.h"
    if not header.exists():
        pytest.skip("this build of torch ships no headers")
    text = header.read_text().replace("\\\n", "")

    def listed(policy):
        return set(re.findall(r" _\((\w+)", re.search(rf"AT_FORALL_{policy}\(_\).*", text)[0]))

    vendor = {"cudnn_convolution", "cudnn_convolution_transpose", "_cudnn_rnn", "miopen_rnn"}
    assert listed("LOWER_PRECISION_FP") == autocast.LOWER_PRECISION - vendor
    assert listed("FP32_SET_OPT_DTYPE") == autocast.FLOAT32_BY_DEFAULT
    assert listed("PROMOTE") == autocast.WIDEST
    rest = {op.overloadpacket.__name__ for op in registered_for("AutocastCUDA")}
    rest -= autocast.LOWER_PRECISION | autocast.FLOAT32_BY_DEFAULT | autocast.WIDEST
    assert rest - {"norm", "binary_cross_entropy", "linalg_matrix_sqrth"} == listed("FP32")


@pytest.mark.parametrize("fused", [False, True])
def test_a_grad_scaler_skips_a_step_that_overflows(gpu, fused):
    layer, x = nn.Linear(2, 2).cuda(), torch.ones(2, device="cuda")
    optimizer = torch.optim.Adam(layer.parameters(), fused=fused)
    scaler, moved = torch.amp.GradScaler(init_scale=2.0**16), []
    with hostwait.record() as trace:
        for _ in range(2):
            before = host_copy(layer.weight)
            optimizer.zero_grad()
            with torch.autocast("cuda"):
                loss = layer(x).sum()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            moved.append(not torch.equal(before, host_copy(layer.weight)))
    assert (moved, scaler.get_scale()) == ([False, True], 2.0**15)
    assert len(trace.waits) == (0 if fused else 2)


@pytest.mark.parametrize("workers", [0, 2] if sys.platform == "linux" else [0])
def test_a_data_loader_pins_its_batches(trace, workers):
    loader = DataLoader(TensorDataset(torch.arange(8.0)), 2, num_workers=workers, pin_memory=True)
    total = torch.zeros((), device="cuda")
    for (batch,) in loader:
        assert batch.is_pinned()
        total += batch.to("cuda", non_blocking=True).sum()
    assert trace.waits == [] and total.item() == 28


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")
def test_a_worker_may_not_use_the_device(gpu):
    def upload(batch):
        return torch.tensor(batch).cuda()

    loader = DataLoader([1], num_workers=1, collate_fn=upload, multiprocessing_context="fork")
    with pytest.raises(RuntimeError, match="CUDA in forked subprocess"):
        list(loader)


def test_generators_belong_to_a_device(gpu):
    generator = torch.Generator("cuda").manual_seed(1)
    assert isinstance(generator, torch.Generator) and generator.device.type == "cuda"
    drawn = torch.rand(3, device="cuda", generator=generator)
    assert drawn.tolist() == torch.rand(3, generator=torch.Generator().manual_seed(1)).tolist()
    with pytest.raises(RuntimeError, match="Expected a 'cuda' device type for generator"):
        drawn.normal_(generator=torch.Generator())
    with pytest.raises(RuntimeError, match="Expected a 'cpu' device type for generator"):
        torch.rand(3, generator=generator)


def test_seeding_and_forking_the_devices_generator(gpu):
    torch.cuda.manual_seed(5)
    with torch.random.fork_rng(devices=[0]):
        first = torch.rand(3, device="cuda").tolist()
    assert torch.rand(3, device="cuda").tolist() == first
    torch.cuda.manual_seed(5)
    assert torch.rand(3, device="cuda").tolist() == first


def test_compile_runs_eagerly_and_says_so():
    # In a process of its own, since torch.compile changes some of torch's defaults for good.
    code = """if True:
        import torch, hostwait
        with hostwait.simulate():
            torch.optim.SGD([torch.ones(1, device="cuda")])  # This imports the compiler.
            compiled = torch.compile(torch.nn.Sequential(torch.nn.ReLU()))
            with hostwait.record() as trace:
                compiled(torch.ones(2, device="cuda"))
        print([launch.op for launch in trace.launches], trace.notes)
        assert torch._dynamo.device_interface.CudaInterface.Stream is torch.cuda.Stream
    """
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.startswith("['ones', 'relu'] ['torch.compile ran eagerly.")


def test_data_parallel_runs_on_one_device_and_says_so(trace):
    model = nn.DataParallel(nn.Linear(2, 3)).cuda()
    assert model(torch.ones(4, 2)).shape == (4, 3)
    assert "first device" in trace.notes[0]


def test_nccl_is_refused_before_it_waits_for_other_processes(gpu, tmp_path):
    meeting = {"init_method": (tmp_path / "store").as_uri(), "timeout": timedelta(seconds=1)}
    with pytest.raises(NotImplementedError, match="Train in one process"):
        torch.distributed.init_process_group("nccl", rank=0, world_size=2, **meeting)


def test_hooks_and_custom_functions_see_cuda_inside_backward(gpu):
    x = torch.ones(2, device="cuda", requires_grad=True)
    x.register_hook(lambda grad: grad + torch.ones(2, device=grad.device))
    x.sum().backward()
    assert x.grad.tolist() == [2, 2]


def test_function_transforms_work(gpu):
    x = torch.arange(6.0, device="cuda").view(3, 2)

    def energy(row):
        assert row.is_cuda and row.device == x.device
        return row.square().sum()

    grads = torch.func.vmap(torch.func.grad(energy))(x)
    assert grads.is_cuda and grads.tolist() == (2 * x).tolist()


def test_an_encoder_evaluates_padded_batches(trace):
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True, device="cuda")
    encoder, x = nn.TransformerEncoder(layer, 1).eval(), torch.randn(1, 3, 4, device="cuda")
    with torch.no_grad():
        padded = encoder(x, src_key_padding_mask=torch.arange(3, device="cuda")[None] == 2)
        torch.testing.assert_close(host_copy(padded[:, :2]), host_copy(encoder(x[:, :2])))
    assert len(trace.waits) == 1 and "padding" in trace.notes[0]


def test_a_trained_module_can_be_converted_under_inference_mode(gpu):
    layer = nn.Linear(2, 2).cuda()
    layer(layer.weight).sum().backward()
    with torch.inference_mode():
        layer.half()
        assert layer(layer.weight).dtype == layer.weight.grad.dtype == torch.float16


def test_a_fused_kernel_can_be_checkpointed_but_not_differentiated_twice(gpu):
    lstm, x = nn.LSTM(2, 2).cuda(), torch.ones(3, 2, device="cuda", requires_grad=True)
    (plain,) = torch.autograd.grad(lstm(x)[0].sum(), x, create_graph=True)
    checkpoint(lstm, x, use_reentrant=False)[0].sum().backward()
    assert torch.equal(plain, x.grad)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        (x.sum() + plain.square().sum()).backward()
    with torch.backends.cudnn.flags(enabled=False):
        (unfused,) = torch.autograd.grad(lstm(x)[0].sum(), x, create_graph=True)
    assert torch.autograd.grad(unfused.square().sum(), x)[0].any()


def test_activations_can_be_offloaded_to_the_host(trace):
    x = torch.zeros(2, device="cuda", requires_grad=True)
    with torch.autograd.graph.save_on_cpu(pin_memory=True):
        x.exp().sum().backward()
    assert x.grad.tolist() == [1, 1] and trace.findings == []


def test_torchs_own_use_of_data_is_no_finding(trace):
    x = torch.ones(2, device="cuda", dtype=torch.double, requires_grad=True)
    assert torch.autograd.gradcheck(torch.sin, x) and trace.findings == []


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_script_module_moves(gpu):
    assert torch.jit.script(nn.Linear(2, 2)).cuda()(torch.ones(2, device="cuda")).is_cuda
