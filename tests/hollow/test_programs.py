"""Slow tests of whole programs at full size. docs/hollow.md says what to install and to clone."""

import os
import shutil
from pathlib import Path

import pytest

pytestmark = pytest.mark.trial
PROGRAMS = Path(__file__).with_name("programs")
GIB = 2**30


@pytest.fixture
def clone(tmp_path):
    def copy(name):
        source = Path(os.environ.get("HOSTWAIT_CLONES", "."), name)
        if not source.is_dir():
            pytest.skip(f"HOSTWAIT_CLONES names no folder with a clone of {name}")
        return shutil.copytree(source, tmp_path, dirs_exist_ok=True, ignore=lambda *_: [".git"])

    return copy


def finished(result):
    done, report = result
    assert done.returncode == 0, done.stderr[-3000:]
    print(done.stdout[-6000:])
    return report


def waits_in(report, file):
    return [wait for wait in report["waits"] if wait["origin"]["file"].endswith(file)]


def test_llama_under_the_trainer(audit, tmp_path):
    gates = "--max-waits-per-step=8", "--memory=80G"
    program = PROGRAMS / "llama_trainer.py"
    report = finished(audit(*gates, program, needs="transformers accelerate"))
    assert report["passed"] and report["memory"]["known"]
    parts = report["memory"]["parts"]
    assert parts["parameters"] == pytest.approx(2 * 8.03e9, rel=0.001)
    assert parts["optimizer state"] == pytest.approx(2 * parts["gradients"], rel=0.001)
    assert report["steps"] == 3
    assert any(wait["repeats"] for wait in waits_in(report, "trainer.py"))
    assert not (tmp_path / "out").exists()


def test_mixtral(audit):
    report = finished(audit("--memory=256G", PROGRAMS / "mixtral.py", needs="transformers"))
    parts = report["memory"]["parts"]
    assert parts["parameters"] == pytest.approx(2 * 46.7e9, rel=0.001)
    # Every expert has gradients.
    assert parts["gradients"] == pytest.approx(parts["parameters"], rel=0.001)


def test_generate(audit):
    report = finished(audit(PROGRAMS / "generate.py", needs="transformers"))
    # One wait per token.
    assert 10 in [wait["count"] for wait in waits_in(report, "generation/utils.py")]


def test_resnet(audit):
    report = finished(audit(PROGRAMS / "resnet.py", needs="torchvision"))
    assert [wait["count"] for wait in waits_in(report, "grad_scaler.py")] == [3]
    assert report["memory"]["parts"]["activations"] > 10 * GIB


def test_diffusion(audit):
    report = finished(audit(PROGRAMS / "diffusion.py", needs="diffusers transformers"))
    assert waits_in(report, "scheduling_pndm.py")


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_compiling_has_its_waits_set_apart(audit, mode):
    report = finished(audit(PROGRAMS / "compiled.py", mode))
    assert [(wait["op"], wait["count"]) for wait in report["waits"] if wait["repeats"]] == [
        ("item", 4)
    ]
    assert any("read placeholders" in note for note in report["notes"])


def test_ddp_on_every_rank(audit):
    job = "torchrun", "--nproc-per-node=3", PROGRAMS / "ddp.py"
    report = finished(audit("--max-waits-per-step=8", *job))
    assert {wait["rank"] for wait in report["waits"]} == {0, 1, 2}


def test_llama_under_fsdp_as_two_ranks_of_64(audit):
    job = "torchrun", "--nnodes=8", "--nproc-per-node=8", PROGRAMS / "llama_fsdp.py"
    report = finished(audit(*job, needs="transformers"))
    assert report["memory"]["parts"]["optimizer state"] == pytest.approx(8 * 70.55e9 / 64, rel=0.02)
    assert report["steps"] == 2


def test_nanogpt_with_compile(audit, clone):
    folder = clone("nanoGPT")
    for split in ("train", "val"):
        (folder / "data" / "openwebtext" / f"{split}.bin").write_bytes(bytes(range(128)) * 100)
    short = (
        "--max_iters=3",
        "--eval_interval=3",
        "--eval_iters=1",
        "--gradient_accumulation_steps=2",
    )
    report = finished(audit("train.py", *short))
    assert report["memory"]["parts"]["parameters"] == pytest.approx(4 * 124.4e6, rel=0.02)
    assert any("lossf = loss.item()" in wait["source"] for wait in report["waits"])
    assert not any("not audited" in note for note in report["notes"])
    assert not (folder / "out" / "ckpt.pt").exists()


def compare(found, published):
    print(f"{found / GIB:.4f} GiB against {published / GIB:.4f}: {found / published - 1:+.2%}")
    assert found == pytest.approx(published, rel=0.03)


def test_published_peak_of_the_amp_recipe(audit):
    compare(finished(audit(PROGRAMS / "published.py", "recipe"))["peak_bytes"], 1_283_817_984)


def test_published_peak_of_octocoder(audit):
    report = finished(audit(PROGRAMS / "published.py", "octocoder", needs="transformers"))
    compare(report["peak_bytes"], 29.0260648727417 * GIB)


@pytest.mark.parametrize(
    ("script", "words", "batch", "published"),
    [("00_orig.py", 50257, 8, 26.2617), ("01_opt_single_gpu.py", 50304, 32, 22.5078)],
)
def test_published_reserve_of_gpt2(audit, clone, script, words, batch, published):
    path = clone("LLMs-from-scratch") / "ch05" / "10_llm-training-speed" / script
    report = finished(audit(PROGRAMS / "published.py", "book", path, words, batch))
    compare(report["memory"]["reserved_bytes"], published * GIB)
