"""Tests simulated CUDA tensors: devices, printing, memory, saving and loading."""

import copy
import io
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import hostwait
from hostwait.simulator import host_copy

pytestmark = pytest.mark.usefixtures("gpu")
CUDA0, CUDA1 = torch.device("cuda:0"), torch.device("cuda:1")


def storage_id(tensor):
    return tensor.untyped_storage().data_ptr()


def ones(*shape, **options):
    return torch.ones(shape, device="cuda", **options)


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.ones(2, device=1),
        lambda: torch.ones(2).to("cuda:1"),
        lambda: torch.ones(2).to(device=CUDA1, dtype=torch.float32),
        lambda: torch.ones(2).cuda(1),
        lambda: ones(2).to(1),
        lambda: ones(2).to(torch.device(1)),
        lambda: torch.ones(2).to(ones(1).cuda(1)),
        lambda: torch.ones(2).type_as(ones(1).cuda(1)),
        lambda: torch.as_tensor(np.ones(2, "float32"), device="cuda:1"),
        lambda: torch.ones_like(torch.zeros(2), device="cuda:1"),
        lambda: ones(1).cuda(1).new_tensor([1, 1]),
        lambda: ones(1).cuda(1).new([1, 1]),
        lambda: torch.cuda.FloatTensor([1, 1], device=1),
    ],
)
def test_every_way_of_naming_a_device(make):
    x = make()
    assert (x.device, x.is_cuda, x.is_cpu, x.get_device()) == (CUDA1, True, False, 1)
    assert x.tolist() == [1, 1]


def test_the_current_device_only_says_what_cuda_means():
    with torch.cuda.device(1):
        assert (ones(1).device, torch.ones(1).device.type) == (CUDA1, "cpu")
        assert torch.tensor([1], device="cuda").device == CUDA1
    assert ones(1).device == CUDA0
    with pytest.raises(RuntimeError, match="invalid device ordinal"):
        torch.ones(1, device="cuda:2")


def test_default_devices_place_new_tensors(trace):
    with torch.device("cuda:1"):
        assert nn.Linear(2, 2).weight.device == CUDA1
    torch.set_default_device("cuda")
    assert (torch.get_default_device(), torch.zeros(1).device) == (CUDA0, CUDA0)
    assert torch.from_numpy(np.ones(1)).is_cpu and torch.ones(1, device="cpu").is_cpu
    assert trace.waits == []
    assert torch.tensor([1.0]).is_cuda and len(trace.waits) == 1


def test_a_tensor_of_device_scalars_reads_each_one(trace):
    s = ones(3).sum()
    made = torch.tensor([s, s * 2])
    assert (made.tolist(), made.device.type) == ([3, 6], "cpu")
    assert [wait.kind for wait in trace.waits] == ["scalar-read"] * 2


@pytest.mark.parametrize(
    "mix",
    [
        lambda: ones(2) + torch.ones(2),
        lambda: ones(2) + torch.ones(1),
        lambda: ones() + torch.ones(2),
        lambda: ones(2) + ones().cuda(1),
        lambda: torch.zeros(()).add_(ones()),
        lambda: torch.stack([ones(), torch.ones(())]),
        lambda: torch.cat([ones(2), torch.ones(2)]),
        lambda: nn.Linear(2, 2)(ones(1, 2)),
        lambda: torch.equal(ones(), torch.ones(())),
        lambda: nn.Embedding(2, 2).cuda()(torch.tensor([0])),
        lambda: F.cross_entropy(ones(1, 2), ones(1).long(), weight=torch.ones(2)),
        lambda: ones(2).index_select(0, torch.tensor(0)),
        lambda: ones(2).masked_fill(torch.tensor([True, False]), 0),
        lambda: torch.zeros(2).scatter_(0, ones(1).long(), 1.0),
        lambda: ones(2).index_put_((ones(2).long(),), torch.ones(2)),
        lambda: torch._foreach_add_([ones(2)], [torch.ones(2)]),
    ],
)
def test_mixing_devices_raises(mix):
    with pytest.raises(RuntimeError, match="Expected all tensors to be on the same device"):
        mix()


def test_other_device_errors_are_cudas():
    with pytest.raises(RuntimeError, match="indices should be either on cpu"):
        torch.ones(2)[ones(1).long()]
    with pytest.raises(RuntimeError, match=r"\(torch.cuda.FloatTensor\) and weight type \(torch.F"):
        nn.Conv1d(1, 1, 1)(ones(1, 1, 2))
    with pytest.raises(TypeError, match="can't convert cuda:0 device type tensor to numpy"):
        np.asarray(ones(2))
    with pytest.raises(RuntimeError, match="'lengths' argument should be a 1D CPU"):
        nn.utils.rnn.pack_padded_sequence(ones(2, 1, 2), ones(1).long())
    with pytest.raises(RuntimeError, match="only dense CPU tensors can be pinned"):
        ones(1).pin_memory()
    with pytest.raises(RuntimeError, match="input tensor at cuda:0 and parameter tensor at cpu"):
        nn.LSTM(2, 2)(ones(1, 2))
    out = ones(2, requires_grad=True).exp()
    with pytest.raises(RuntimeError, match="expected device cuda:0 but got cpu"):
        out.backward(torch.ones(2))
    out.detach().zero_()
    with pytest.raises(RuntimeError, match=r"inplace operation: \[torch.cuda.FloatTensor \[2\]\]"):
        out.sum().backward()


@pytest.mark.parametrize(
    "use",
    [
        lambda k: ones(2) * k,
        lambda k: k * ones(2),
        lambda k: ones(2).mul_(k),
        lambda k: ones(2) // (k / 4),
        lambda k: torch.maximum(ones(2), k),
        lambda k: ones(2).fill_(k),
        lambda k: ones(2).masked_fill(ones(2) > 0, k),
    ],
)
def test_a_host_scalar_is_a_plain_number_to_elementwise_kernels(trace, use):
    result = use(torch.tensor(2.0))
    assert trace.waits == []
    assert (result.device, result.tolist()) == (CUDA0, [2, 2])


def test_printing_looks_as_on_cuda():
    weight = nn.Parameter(ones(2))
    assert repr(weight * 2) == "tensor([2., 2.], device='cuda:0', grad_fn=<MulBackward0>)"
    assert repr(weight).startswith("Parameter containing:\ntensor([1., 1.], device='cuda:0', req")
    assert str(ones().half().cuda(1)) == "tensor(1., device='cuda:1', dtype=torch.float16)"
    assert str(ones(0, 2)) == "tensor([], device='cuda:0', size=(0, 2))"
    assert f"{ones():.2f}" == "1.00"


def test_types_and_storages_say_cuda():
    x = ones(3)
    assert (x.type(), x.untyped_storage().device) == ("torch.cuda.FloatTensor", CUDA0)
    assert isinstance(x, torch.cuda.FloatTensor) and not isinstance(x, torch.FloatTensor)
    assert not isinstance(x.cpu(), torch.cuda.FloatTensor)
    assert x.cpu().type(torch.cuda.LongTensor).type() == "torch.cuda.LongTensor"
    assert x.type("torch.DoubleTensor").is_cpu and x.type(torch.half).is_cuda
    assert x[1:].untyped_storage().nbytes() == 12
    assert x[1:].data_ptr() == x.data_ptr() + 4


def test_moving_a_module_keeps_its_parameters_and_replaces_its_buffers():
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Linear(2, 2))
    model[2].weight = weight = model[0].weight
    weight.note, seen, mean = "kept", [], model[1].running_mean
    weight.register_hook(seen.append)
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    for device in (CUDA0, CUDA1, torch.device("cpu")):
        model.to(device)
        assert model[0].weight is model[2].weight is weight and isinstance(weight, nn.Parameter)
        before = host_copy(weight)
        model(torch.randn(4, 2, device=device)).square().sum().backward()
        optimizer.step()
        assert weight.device == weight.grad.device == seen.pop().device == device
        assert not torch.equal(host_copy(weight), before)
    assert type(weight) is nn.Parameter and vars(weight) == {"note": "kept"}
    assert model[1].running_mean is not mean


def test_lazy_and_meta_modules_reach_the_device():
    lazy = nn.Sequential(nn.LazyLinear(2), nn.LazyBatchNorm1d()).cuda()
    assert nn.LazyLinear(2, device="cuda")(lazy(ones(2, 3))).device == CUDA0
    assert nn.LazyLinear(2)(torch.ones(3)).is_cpu
    assert nn.Linear(3, 2, device="meta").to_empty(device="cuda").weight.device == CUDA0


def test_gradients_flow_back_across_devices():
    x = torch.ones(2, requires_grad=True)
    (x.cuda().cuda(1) * 3).cpu().sum().backward()
    assert x.grad.is_cpu and x.grad.tolist() == [3, 3]


def test_memory_is_counted_once_a_storage_and_freed_with_its_last_view():
    x = ones(1000)
    element = x[3].detach()
    assert (torch.cuda.memory_allocated(), torch.cuda.memory_allocated(1)) == (4096, 0)
    del x
    assert torch.cuda.memory_allocated() == 4096
    element = element.clone()
    assert (torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()) == (512, 4608)
    torch.cuda.reset_peak_memory_stats()
    assert torch.cuda.max_memory_allocated() == 512


def test_backward_frees_the_activations():
    weight = ones(1024, requires_grad=True)
    loss = weight.exp().exp().sum()
    assert torch.cuda.memory_allocated() == 3 * 4096 + 512
    loss.backward()
    assert torch.cuda.memory_allocated() == 2 * 4096 + 512


def test_a_deep_copy_is_separate_and_waits_for_nothing(trace):
    x = torch.arange(4.0, device="cuda")
    whole, part, layer = copy.deepcopy([x, x[2:], nn.Linear(1, 1, device="cuda")])
    whole.zero_()
    assert storage_id(copy.copy(x)) == storage_id(x) != storage_id(whole)
    assert trace.waits == []
    assert (part.tolist(), x.tolist()) == ([0, 0], [0, 1, 2, 3])
    assert isinstance(layer.weight, nn.Parameter) and layer.weight.is_cuda


@pytest.mark.parametrize("zipped", [True, False])
def test_saving_and_loading_keep_devices_and_shared_storage(trace, zipped):
    x, file = torch.arange(4.0, device="cuda:1"), io.BytesIO()
    torch.save([x, x[2:], nn.Parameter(ones(2))], file, _use_new_zipfile_serialization=zipped)
    assert [wait.kind for wait in trace.waits] == ["copy-to-host"] * 2
    assert trace.waits[0].site.via == "torch.save"

    def load(**options):
        return torch.load(io.BytesIO(file.getvalue()), **options)

    whole, part, parameter = load()
    assert [wait.kind for wait in trace.waits[2:]] == ["blocking-copy-to-device"] * 2
    assert (part.device, part.tolist(), storage_id(part)) == (CUDA1, [2, 3], storage_id(whole))
    assert isinstance(parameter, nn.Parameter) and parameter.requires_grad and parameter.is_cuda
    assert load(map_location="cpu")[0].is_cpu
    assert load(map_location=CUDA0)[0].device == CUDA0
    assert load(map_location=lambda storage, _: storage.cuda())[0].device == CUDA0
    assert pickle.loads(pickle.dumps(x)).device == CUDA1


def test_the_newer_dtypes_are_saved_too(tmp_path):
    torch.save(ones(2).to(torch.float8_e5m2), tmp_path / "x.pt")
    assert torch.load(tmp_path / "x.pt").type() == "torch.cuda.Float8_e5m2Tensor"


def test_a_checkpoint_loads_without_hostwait(tmp_path):
    torch.save(nn.BatchNorm1d(2).cuda().state_dict(), tmp_path / "model.pt")
    code = "import torch; print(torch.load('model.pt', map_location='cpu')['weight'].tolist())"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert printed.strip() == "[1.0, 1.0]"


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_kernel_that_conjugates_inside_gives_the_right_values(mode):
    z = torch.randn(3, 3, dtype=torch.cfloat)
    with mode():
        torch.testing.assert_close(z.cuda().pinverse().cpu(), z.pinverse())


def test_host_copy_leaves_no_mark(trace):
    x = ones(2, requires_grad=True)
    before = hostwait.clock_ms()
    copied = host_copy(x)
    assert (hostwait.clock_ms(), trace.waits) == (before, [])
    assert type(copied) is torch.Tensor and not copied.requires_grad
    assert storage_id(copied) != storage_id(x) == storage_id(x.detach()[1:])


@pytest.mark.parametrize(
    "use",
    [
        lambda: ones(2).to_sparse(),
        lambda: torch.ones(2).to_sparse().cuda(),
        lambda: torch.sparse_coo_tensor([[0]], [1.0], (2,), device="cuda", check_invariants=True),
        lambda: nn.Embedding(2, 2, sparse=True).cuda()(ones(1).long()).sum().backward(),
        lambda: torch.quantize_per_tensor(ones(2), 0.1, 0, torch.qint8),
        lambda: type("Own", (nn.Parameter,), {})(torch.ones(2)).__setattr__("data", ones(2)),
        lambda: torch.from_dlpack(ones(2)),
    ],
)
def test_what_is_not_simulated_says_so(use):
    with pytest.raises(NotImplementedError, match="simulated GPU does not support"):
        use()
