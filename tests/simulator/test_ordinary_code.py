"""What libraries and scripts ask of torch.cuda beyond tensors."""

import inspect
import sys
import warnings

import pytest
import torch
from torch import nn

import hostwait
from hostwait.simulator.cuda import generators


def arguments():
    x, stream = torch.ones(1, device="cuda"), torch.cuda.current_stream()
    state = torch.cuda.get_rng_state()
    return {
        **{"obj": x, "stream": stream, "new_state": state, "new_states": [state], "fraction": 1.0},
        **{"callables": torch.relu, "sample_args": (x,)},
    }


@pytest.mark.parametrize("path", ["", "memory", "streams", "graphs", "random", "profiler", "nccl"])
def test_each_public_name_works_or_says_that_it_is_not_supported(gpu, path):
    module, tried, failed = getattr(torch.cuda, path, torch.cuda), 0, {}
    for name in getattr(module, "__all__", None) or dir(module):
        value = getattr(module, name)
        if name.startswith("_") or not callable(value) or name in ("Device", "cudaStatus"):
            continue
        if isinstance(value, type) and issubclass(value, BaseException):
            continue
        if not value.__module__.startswith(("torch", "hostwait")):
            continue
        parameters = inspect.signature(value).parameters.values()
        needed = [p for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL]
        tried += 1
        try:
            with warnings.catch_warnings(action="ignore"):
                value(*(arguments().get(parameter.name, 0) for parameter in needed))
        except Exception as error:
            if "The simulated GPU does not support" not in str(error):
                failed[name] = repr(error)
    assert tried and failed == {}


def test_a_refusal_names_the_call(gpu):
    with pytest.raises(NotImplementedError, match=r"does not support torch\.cuda\.utilization"):
        torch.cuda.utilization()


def test_the_build_says_cuda_only_inside_the_block():
    before = torch.version.cuda, torch.backends.cuda.is_built()
    with hostwait.simulate():
        assert int(torch.version.cuda.split(".")[0]) >= 11 and torch.backends.cuda.is_built()
    assert (torch.version.cuda, torch.backends.cuda.is_built()) == before


@pytest.mark.parametrize("device", ["cuda", torch.device("cuda"), None])
def test_set_device_needs_an_index(gpu, device):
    with pytest.raises(ValueError, match="specified index"):
        torch.cuda.set_device(device)


def test_a_real_gpus_random_state_can_be_restored(gpu):
    def draw(byte):
        torch.cuda.set_rng_state(torch.full((16,), byte, dtype=torch.uint8))
        return torch.rand(2, device="cuda").tolist()

    assert draw(1) == draw(1) != draw(2)


def test_a_parameter_can_be_rebuilt_from_its_type(gpu):
    weight = nn.Linear(2, 2).cuda().weight
    for data in (weight.data, weight.data.to("meta")):
        rebuilt = type(weight)(data, requires_grad=False)
        assert isinstance(rebuilt, nn.Parameter) and not rebuilt.requires_grad
        assert rebuilt.device == data.device


def test_export_says_what_to_do_instead_of_aborting(gpu):
    with pytest.raises(NotImplementedError, match=r"torch\.export.*to the CPU first"):
        torch.export.export(nn.Linear(2, 2).cuda(), (torch.ones(2, device="cuda"),))


def test_integers_can_be_counted_into_bins(gpu):
    counts = torch.histc(torch.tensor([0, 2, 2], device="cuda"), bins=3, min=0, max=2)
    assert (counts.tolist(), counts.dtype) == ([1, 0, 2], torch.int64)


@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")
def test_ddp_on_gloo_copies_a_bucket_and_not_each_parameter(gpu, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    distributed, x = torch.distributed, torch.ones(2, 4, device="cuda")
    layers = nn.Sequential(*(nn.Linear(4, 4) for _ in range(5))).cuda()
    expected = torch.autograd.grad(layers(x).sum(), layers[0].weight)[0].tolist()
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    try:
        model = nn.parallel.DistributedDataParallel(layers)
        with hostwait.record() as trace:
            model(x).sum().backward()
    finally:
        distributed.destroy_process_group()
    assert [launch.op for launch in trace.launches if launch.is_copy] == ["allreduce_"] * 2
    assert [wait.op for wait in trace.waits] == ["allreduce_"] and not trace.unknown
    assert layers[0].weight.grad.tolist() == expected


@pytest.mark.trial
def test_hugging_faces_libraries_run(gpu, tmp_path):
    transformers, accelerate = map(pytest.importorskip, ["transformers", "accelerate"])
    sizes = {"vocab_size": 32, "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1}
    config = transformers.MixtralConfig(**sizes, num_attention_heads=2, num_key_value_heads=2)
    model, tokens = transformers.MixtralForCausalLM(config), torch.randint(32, (2, 8))
    expected = model(tokens, labels=tokens).loss.item()
    loss = model.cuda()(tokens.cuda(), labels=tokens.cuda()).loss
    loss.backward()
    assert loss.item() == pytest.approx(expected, rel=1e-4)
    offloaded = accelerate.cpu_offload(nn.Linear(4, 4), "cuda")
    assert offloaded(torch.ones(4, device="cuda")).is_cuda and offloaded.weight.is_meta
    assert transformers.TrainingArguments(tmp_path, tf32=True).device.type == "cuda"


def test_a_profile_with_stacks_has_operators_and_none_of_the_simulators_frames(gpu):
    activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
    with warnings.catch_warnings(action="ignore"):
        with torch.profiler.profile(activities=activities, with_stack=True) as run:
            nn.Linear(2, 2).cuda()(torch.ones(2, 2, device="cuda"))
        names = [row.key for row in run.key_averages()]
    assert "aten::addmm" in names and not [name for name in names if ".py(" in name]
    assert not any(event.stack for event in run.events())


@pytest.mark.parametrize("device_ids", [[0], [0, 1]])
def test_data_parallel_on_several_devices_is_unknown(trace, device_ids):
    nn.DataParallel(nn.Linear(2, 2).cuda(), device_ids)(torch.ones(4, 2, device="cuda"))
    assert len(trace.unknown) == len(device_ids) - 1


@pytest.mark.parametrize("is_training", [True, False])
def test_an_encoder_that_would_drop_its_padding_is_unknown(trace, is_training):
    layer = nn.TransformerEncoderLayer(4, 2, 4, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 1).cuda().train(is_training)
    x, padding = torch.ones(1, 2, 4, device="cuda"), torch.arange(2, device="cuda")[None] > 0
    with torch.no_grad():
        encoder(x, src_key_padding_mask=padding)
    assert len(trace.unknown) == (not is_training)


@pytest.mark.parametrize("own", [False, True])
def test_a_saved_random_state_gives_the_same_numbers_in_another_process(gpu, tmp_path, own):
    generator = torch.Generator("cuda") if own else torch.cuda.default_generators[0]
    torch.rand(3, device="cuda", generator=generator)
    torch.save(generator.get_state(), tmp_path / "state.pt")
    expected = torch.rand(3, device="cuda", generator=generator)
    generators._saved.clear()
    generator.set_state(torch.load(tmp_path / "state.pt"))
    assert torch.equal(torch.rand(3, device="cuda", generator=generator), expected)


def test_a_state_in_the_cpus_form_is_restored(gpu):
    state, expected = torch.get_rng_state(), torch.rand(3, device="cuda")
    torch.cuda.set_rng_state(state)
    assert torch.equal(torch.rand(3, device="cuda"), expected)


def test_every_kind_of_random_kernel_follows_the_devices_seed(gpu):
    x, rnn = torch.ones(1, 4, 4, 8, device="cuda"), nn.LSTM(8, 8, 2, dropout=0.5).cuda()

    def draw():
        torch.cuda.manual_seed(5)
        attended = nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=0.5)
        results = torch.randn(3, device="cuda"), nn.Dropout()(x), rnn(x[0])[0], attended
        return [each.tolist() for each in (*results, torch.randperm(9, device="cuda"))]

    host = torch.get_rng_state()
    assert draw() == draw()
    assert torch.equal(torch.get_rng_state(), host)
