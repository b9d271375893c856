"""Tests of the runtime and of `audit --hollow`, in the environment with the CUDA build."""

import json
from pathlib import Path

import pytest

from audit import file_routes
from audit.test_protection import snapshot
from audit.test_readme import commands

HERE = Path(__file__).parent


@pytest.mark.hollow
def test_values_waits_and_memory(cuda_python):
    done = cuda_python(
        "-m", "pytest", "--noconftest", "-p", "no:cacheprovider", HERE / "on_cuda.py"
    )
    assert done.returncode == 0, done.stdout


@pytest.mark.trial
def test_a_value_reported_as_real_matches_the_cpu(cuda_python):
    done = cuda_python(HERE / "sweep.py")
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert "wrong" not in found, done.stderr
    assert len(found["true"]) > 600
    assert len(found["placeholder"]) < 10


@pytest.mark.hollow
def test_running_out_of_memory_still_gives_the_report(audit):
    done, report = audit(
        "--memory", "1G", source="x = torch.ones(2**27, device='cuda')\nx.repeat(4)"
    )
    assert done.returncode == 1
    assert "torch.OutOfMemoryError: CUDA out of memory" in done.stderr
    assert "ran out of the 1.0 GiB" in done.stdout
    assert report["memory"]["holders"][0]["line"] == 2
    assert report["peak_bytes"] == 2**29


@pytest.mark.hollow
def test_a_native_crash_gives_the_report_and_the_line_and_leaves_no_checkpoint(audit, tmp_path):
    source = (
        "torch.save(torch.ones(2**20, device='cuda'), 'model.pt')\n"
        "import ctypes\n"
        "ctypes.memset(0, 0, 1)"
    )
    done, report = audit(source=source)
    assert done.returncode == 128 + 11
    assert "SIGSEGV at train.py:4: ctypes.memset(0, 0, 1)" in report["failure"]
    assert [wait["line"] for wait in report["waits"]] == [2]
    assert not (tmp_path / "model.pt").exists()


@pytest.mark.hollow
def test_no_route_changes_a_file(audit, tmp_path):
    # An upper bound: some routes may not run.
    for number in range(len(file_routes.ALL) + len(file_routes.LIBRARIES)):
        file_routes.fill(tmp_path / "runs" / str(number))
    before = snapshot(tmp_path / "runs")
    source = (
        "from audit import file_routes\n"
        "for number, route in enumerate(file_routes.ALL):\n"
        "    file_routes.run(route, f'{__file__[:-8]}runs/{number}')"
    )
    done, report = audit(source=source)
    if report["files"]["protection"] != "overlay":
        pytest.skip("this machine gives no overlay")
    assert done.returncode == 0, done.stderr
    assert snapshot(tmp_path / "runs") == before


@pytest.mark.trial
def test_the_readmes_commands(cuda_python, tmp_path):
    for arguments in commands("cuda/bin/hostwait", tmp_path):
        done = cuda_python("-m", "hostwait", *arguments, cwd=tmp_path)
        assert done.returncode == 0, done.stdout + done.stderr
        assert "The peak is" in done.stdout


@pytest.mark.hollow
def test_a_branch_on_a_placeholder_fails_the_gates(audit):
    source = "loss = torch.ones(2**20, device='cuda').sum()\nif loss.item() > 0:\n    loss.cpu()"
    for gate in ("--max-waits=9", "--memory=24G"):
        done, report = audit(gate, source=source)
        (objection,) = report["objections"]
        assert (done.returncode, objection["reason"]) == (1, "placeholder")
        assert "train.py:3" in objection["text"]


@pytest.mark.hollow
@pytest.mark.parametrize(("memory", "status"), [("24G", 1), ("80G", 0)])
def test_a_mask_needs_the_memory_of_its_worst_case(audit, memory, status):
    source = "x = torch.randn(2**20, 1024, device='cuda')\nx[x[:, 0] > 0].repeat(1, 12)"
    done, report = audit("--memory", memory, source=source)
    assert (done.returncode, report["memory"]["ran_out"]) == (status, bool(status))
    assert "worst case" in done.stdout


@pytest.mark.hollow
def test_a_gate_fails_when_the_work_stays_on_the_host(audit):
    done, report = audit("--max-waits", "0", source="torch.ones(3).sum().item()")
    assert done.returncode == 1
    assert [objection["reason"] for objection in report["objections"]] == ["stayed-on-host"]


@pytest.mark.hollow
def test_pytest_holds_tests_to_their_limits(cuda_python, tmp_path):
    (tmp_path / "test_model.py").write_text(
        "import pytest, torch\n"
        "@pytest.mark.max_waits(0)\n"
        "@pytest.mark.parametrize('way', ['sum', 'nonzero'])\n"
        "def test_it(way):\n"
        "    getattr(torch.ones(2**30, device='cuda'), way)()\n"
    )
    options = "-p", "hostwait.audit.plugin", "--hostwait-hollow"
    done = cuda_python("-m", "pytest", *options, cwd=tmp_path)
    assert "FAILED test_model.py::test_it[nonzero]" in done.stdout
    assert "1 failed, 1 passed" in done.stdout


@pytest.mark.trial
def test_the_simulator_lists_the_same_waits(cuda_python, tmp_path):
    found = []
    for source in ("simulator", "hollow"):
        done = cuda_python(HERE / "agreement.py", source, "waits.json", cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        found.append(json.loads((tmp_path / "waits.json").read_text()))
    simulated, real = found
    assert simulated.keys() == real.keys()
    assert sum(map(bool, real.values())) > 150
    differences = {
        name: (simulated[name], real[name]) for name in real if simulated[name] != real[name]
    }
    documented = (HERE.parents[1] / "docs" / "hollow.md").read_text()
    print(f"{len(real)} programs, {sum(map(bool, real.values()))} wait, {len(differences)} differ")
    for name, both in differences.items():
        assert f"`{name.partition('/')[2]}`" in documented, (name, both)


@pytest.mark.hollow
@pytest.mark.parametrize("caught", ["KeyError", "torch.OutOfMemoryError"])
def test_memory_is_reported_at_the_failure_unless_the_program_went_on(audit, caught):
    source = (
        "torch.empty(900 << 18, device='cuda')\n"
        "torch.cuda.empty_cache()\n"
        "held = torch.empty(600 << 18, device='cuda')\n"
        f"try: held.clone()\nexcept {caught}: pass\n"
        "torch.cuda.synchronize()"
    )
    done, report = audit("--memory", "1G", source=source)
    has_failed = caught == "KeyError"
    assert [holder["line"] for holder in report["memory"]["holders"]] == [4 if has_failed else 2]
    assert report["memory"]["ran_out"] == ("ran out" in done.stdout) == has_failed
    assert report["memory"]["caught_out_of_memory"] != has_failed
    assert not any(wait["in_library"] for wait in report["waits"])


@pytest.mark.hollow
def test_the_waits_of_a_function_that_is_compiled_in_every_step_repeat(audit):
    source = (
        "def backend(graph, inputs):\n"
        "    torch.cuda.synchronize()  # As tuning a kernel does.\n"
        "    return graph.forward\n"
        "step = torch.compile(lambda x: x + 1, backend=backend, dynamic=False)\n"
        "for size in range(2, 14): step(torch.ones(size, device='cuda'))"
    )
    done, report = audit(source=source)
    assert "Exception ignored" not in done.stderr
    (row,) = report["waits"]
    assert (row["op"], row["count"], row["repeats"]) == ("torch.compile", 6, True)
    notes = " ".join(report["notes"])
    assert "2 one-off waits" in notes and "began to compile one function" in notes


@pytest.mark.hollow
def test_pytest_does_not_write_placeholders_over_a_checkpoint(cuda_python, tmp_path):
    (tmp_path / "model.pt").write_text("trained")
    (tmp_path / "test_model.py").write_text(
        "import torch\n"
        "def test_it(tmp_path):\n"
        "    torch.save(torch.ones(2**20, device='cuda'), 'model.pt')\n"
    )
    options = "-p", "hostwait.audit.plugin", "--hostwait-hollow", "--junitxml=junit.xml"
    done = cuda_python("-m", "pytest", *options, cwd=tmp_path)
    assert "--hostwait-keep-files" in done.stdout, done.stdout + done.stderr
    assert (tmp_path / "model.pt").read_text() == "trained"
    assert "testsuite" in (tmp_path / "junit.xml").read_text()
