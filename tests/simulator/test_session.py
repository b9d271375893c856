"""Tests entering and leaving the simulator, with threads, forks and limits on waits."""

import ast
import inspect
import multiprocessing
import re
import runpy
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType

import pytest
import torch
from IPython.core.interactiveshell import InteractiveShell
from torch import nn

import hostwait
from hostwait import simulator
from hostwait.simulator import torch_private
from hostwait.simulator.patching import patches


def state_of_torch():
    owners = [torch, torch._C, torch.cuda, torch.cuda.memory, torch.cuda.random, torch.accelerator]
    owners += [torch.Tensor, torch.UntypedStorage, nn.RNNBase, nn.DataParallel, threading.Thread]
    owners += [torch.distributed]
    return (
        [{name: id(value) for name, value in vars(owner).items()} for owner in owners],
        torch.overrides._get_current_function_mode_stack(),
        torch._C._dispatch_get_registrations_for_dispatch_key("Lazy"),
        torch._C._dispatch_get_registrations_for_dispatch_key("AutocastIPU"),
        repr(torch._C._dispatch_tls_local_include_set()),
        repr(torch._C._dispatch_tls_local_exclude_set()),
        list(torch.utils._foreach_utils._foreach_supported_types),
        torch.get_default_device(),
        torch.cuda.is_available(),
    )


def test_torch_is_as_before_even_after_an_exception():
    with hostwait.simulate():  # A first use imports submodules, which adds attributes to torch.
        assert simulator.active()
    before = state_of_torch()
    with pytest.raises(KeyError), hostwait.simulate():
        torch.set_default_device("cuda")
        with hostwait.simulate(), torch.autocast("cuda"):
            torch.eye(2) @ torch.eye(2)
        assert torch.cuda.is_available()
        raise KeyError
    assert state_of_torch() == before
    assert not simulator.active()


def test_tensors_outlive_the_block(tmp_path):
    with hostwait.record() as trace:
        layer = nn.Linear(2, 1, device="cuda")
        x = torch.ones(2, device="cuda")
    layer(x)[0].backward()
    assert str(layer.weight.grad) == "tensor([[1., 1.]], device='cuda:0')"
    torch.save(x * 2, tmp_path / "x.pt")
    assert torch.load(tmp_path / "x.pt").tolist() == [2, 2]
    assert layer.cpu()(x.cpu()).is_cpu
    assert trace.waits == []
    with hostwait.record() as later:
        assert x.sum().item() == 2
    assert len(later.waits) == 1


@pytest.mark.parametrize("module", [torch, torch.cuda])
def test_classes_stay_classes_for_libraries_to_name_in_annotations(module):
    names = [name for name, value in vars(module).items() if isinstance(value, type)]
    with hostwait.simulate():
        assert [name for name in names if not isinstance(getattr(module, name), type)] == []


def test_the_clock_needs_the_simulator():
    with pytest.raises(RuntimeError, match=r"inside `with hostwait.simulate\(\):`"):
        hostwait.clock_ms()


def test_an_untested_version_of_torch_is_named(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.15.0a0+git")
    with pytest.warns(match=r"2.10 to 2.14, and this is torch 2.15") as warned, hostwait.simulate():
        pass
    assert warned[0].filename == __file__


def test_a_wait_names_the_users_line_and_the_library_call(trace):
    line = inspect.currentframe().f_lineno
    layer = nn.Linear(1, 1, bias=False).to("cuda")
    f"{layer.weight.sum():.2f}"
    nn.utils.clip_grad_norm_([], 1.0), torch.distributions.Exponential(layer.weight.abs())
    assert [(w.kind, w.file, w.line - line, w.site.via) for w in trace.waits] == [
        ("blocking-copy-to-device", __file__, 1, "Module.to"),
        ("scalar-read", __file__, 2, ""),
        ("error-check", __file__, 3, "Exponential.__init__"),
    ]
    assert trace.waits[1].site.source == 'f"{layer.weight.sum():.2f}"'


def test_a_wait_in_a_notebook_names_its_cell(trace, tmp_path):
    main = sys.modules["__main__"]
    shell = InteractiveShell.instance(ipython_dir=str(tmp_path))
    try:
        shell.run_cell("import torch\ndef read(x):\n    return x.item()", store_history=True)
        shell.run_cell("value = read(torch.ones((), device='cuda'))", store_history=True)
        cell = f"Cell In[{shell.execution_count - 2}]"
    finally:
        InteractiveShell.clear_instance()
        sys.modules["__main__"] = main
    assert [wait.site[:3] for wait in trace.waits] == [(cell, 3, "return x.item()")]


def test_threads_share_the_device_and_choose_their_own_current_one(trace):
    torch.cuda.set_device(1)
    with ThreadPoolExecutor(2) as pool:
        made = list(pool.map(lambda n: torch.tensor(n, device="cuda"), range(4)))
    assert {x.device.index for x in made} == {0}
    assert len(trace.waits) == 4


def test_an_older_thread_can_join_the_simulation():
    def read():
        with hostwait.simulate():
            return torch.ones((), device="cuda").item()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with hostwait.record() as trace:
            assert pool.submit(read).result() == 1
    assert len(trace.waits) == 1


def count_waits(queue):
    with hostwait.record() as trace:
        weight = torch.ones(2, device="cuda", requires_grad=True)
        weight.sum().backward()
        weight.grad.tolist()
    queue.put(len(trace.waits))


@pytest.mark.skipif(sys.platform != "linux", reason="forking is safe only on Linux")
def test_it_works_in_a_child_forked_after_a_backward():
    context = multiprocessing.get_context("fork")
    queue = context.Queue()
    count_waits(queue)
    child = context.Process(target=count_waits, args=[queue])
    child.start()
    assert [queue.get(timeout=60), queue.get(timeout=60)] == [1, 1]
    child.join()


def test_a_new_process_imports_none_of_torchs_slow_parts():
    code = """if True:
        import io, sys, torch, hostwait
        with hostwait.record(), torch.autocast("cuda"):
            layer = torch.nn.Linear(2, 2).cuda()
            layer(torch.ones(2, device="cuda")).sum().backward()
            torch.save(layer.state_dict(), file := io.BytesIO())
            print(layer.bias.grad, torch.load(io.BytesIO(file.getvalue())))
        sys.exit(any(name in sys.modules for name in ("torch._dynamo", "sympy")))
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_limit_on_waits_passes_or_names_the_lines():
    with hostwait.limit_waits(1):
        torch.ones(1, device="cuda").item()
    message = r"(?s)2 times. The limit is 1.*x\.item\(\)"
    with pytest.raises(AssertionError, match=message), hostwait.limit_waits(1):
        for x in torch.ones(2, device="cuda"):
            x.item()


def test_a_limit_on_waits_lets_the_blocks_own_error_through():
    with pytest.raises(KeyError), hostwait.limit_waits(0):
        torch.cuda.synchronize()
        raise KeyError
    with pytest.raises(ValueError, match="0 or more"), hostwait.limit_waits(-1):
        pass


def test_threads_may_enter_together_and_leave_in_any_order():
    with hostwait.simulate():
        pass
    before, together = state_of_torch(), threading.Barrier(4, timeout=60)

    def run(number):
        together.wait()
        with hostwait.simulate():
            for turn in range(4):
                together.wait()
                total = sum(torch.ones((), device="cuda") for _ in range(20))
                assert total.item() == 20 and torch.cuda.is_available()
                if turn == number:
                    break
        for _ in range(number + 1, 4):
            together.wait()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run, range(4)))
    assert state_of_torch() == before and not simulator.active()


def test_other_threads_keep_the_device_while_the_compiler_sees_the_real_torch():
    replacements, module = patches._Replacements(), ModuleType("library")
    module.answer = "real"
    replacements.table.append((module, {"answer": "simulated"}))
    replacements.apply()
    with ThreadPoolExecutor(1) as pool:
        seen = replacements.call_without(
            lambda: (module.answer, pool.submit(getattr, module, "answer").result())
        )
    replacements.revert()
    assert seen == ("real", "simulated") and type(module) is ModuleType


def test_a_script_that_prefers_another_kind_of_gpu_gets_the_simulated_one(monkeypatch):
    for backend in (torch.backends.mps, torch.mps, torch.xpu):
        monkeypatch.setattr(backend, "is_available", lambda: True)
        with hostwait.simulate():
            assert not backend.is_available()
        assert backend.is_available()


def test_a_private_name_that_torch_has_dropped_is_explained(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.19.0")
    monkeypatch.delattr(torch._C, "_swap_tensor_impl")
    with pytest.raises(ImportError, match=r"this is torch 2.19.*_swap_tensor_impl.*pip install"):
        runpy.run_path(torch_private.__file__)


def test_private_names_of_torch_are_in_one_file():
    pattern = re.compile(r"(?<![\w.\"])torch(?!\.ops)(\.[a-zA-Z]\w*)*\._(?!_)\w+")
    found = {
        (path.name, match[0])
        for path in Path(torch_private.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute | ast.ImportFrom) and path.name != "torch_private.py"
        if (match := pattern.search(ast.unparse(node)))
    }
    assert found == set()
