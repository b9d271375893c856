"""Scripts built on large libraries run unmodified, and print what they print on the CPU."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

pytestmark = pytest.mark.trial

GPT2 = """
import sys, torch
from transformers import GPT2Config, GPT2LMHeadModel

torch.manual_seed(0)
config = GPT2Config(
    vocab_size=99, n_embd=32, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0, pad_token_id=0
)
model = GPT2LMHeadModel(config).eval().to(sys.argv[1])
prompt = torch.tensor([[5, 6, 7]]).to(sys.argv[1])
for options in ({}, {"do_sample": True, "top_k": 5}, {"num_beams": 2}):
    print(model.generate(prompt, max_new_tokens=8, **options).tolist())
"""

LIGHTNING = """
import sys, lightning, torch
from torch.utils.data import DataLoader, TensorDataset

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)
    def training_step(self, batch):
        loss = torch.nn.functional.mse_loss(self.layer(batch[0]), batch[1])
        self.log("loss", loss, prog_bar=True)
        return loss
    def validation_step(self, batch):
        self.log("error", (self.layer(batch[0]) - batch[1]).abs().mean())
    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.1)

torch.manual_seed(0)
loader = DataLoader(TensorDataset(torch.randn(32, 4), torch.randn(32, 1)), batch_size=8)
model = Model()
trainer = lightning.Trainer(accelerator=sys.argv[1], max_epochs=2)
trainer.fit(model, loader, loader)
print("\\nweights", [round(weight, 5) for weight in model.layer.weight.flatten().tolist()])
"""


@pytest.mark.parametrize(
    ("library", "source", "results", "call"),
    [("transformers", GPT2, "[[", "generate"), ("lightning", LIGHTNING, "weights", "fit")],
    ids=["gpt2", "lightning"],
)
def test_results_equal_the_cpus(audit_script, library, source, results, call):
    if find_spec(library) is None:
        pytest.skip(f"{library} is not installed")
    run = audit_script(source, "cuda")
    assert run.status == 0, run.err
    on_cpu = subprocess.check_output([sys.executable, "job/train.py", "cpu"], text=True)
    ours, theirs = (
        [line for line in output.splitlines() if line.startswith(results)]
        for output in (run.out, on_cpu)
    )
    assert ours == theirs != []
    assert any(wait["via"].endswith(call) and wait["repeats"] for wait in run.report["waits"])


TRAINER = """
import sys, torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

config = GPT2Config(vocab_size=99, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(99, (64, 8))]
arguments = TrainingArguments(
    "out", max_steps=int(sys.argv[1]), per_device_train_batch_size=2, report_to=[],
    logging_steps=2, eval_strategy="steps", eval_steps=3, save_steps=3, disable_tqdm=True,
)
Trainer(GPT2LMHeadModel(config), arguments, train_dataset=rows, eval_dataset=rows[:16]).train()
"""
FIT = LIGHTNING.replace(
    "accelerator=sys.argv[1], max_epochs=2",
    "max_steps=int(sys.argv[1]), val_check_interval=3, check_val_every_n_epoch=None",
).replace("32,", "128,")


@pytest.mark.parametrize(
    ("library", "source"), [("transformers", TRAINER), ("lightning", FIT)], ids=["trainer", "fit"]
)
def test_a_trainers_own_lines_are_named_and_counted_by_step(audit_script, library, source):
    pytest.importorskip(library)  # Imported here once, so that both runs can reuse it.
    counts = []
    for steps in (7, 12):
        options = ["--baseline", "short.json"] if counts else []
        run = audit_script(source, str(steps), options=options)
        print(run.out)
        assert (run.status, run.report["steps"]) == (0, steps), run.err
        Path("report.json").replace("short.json")
        repeating = [wait for wait in run.report["waits"] if wait["repeats"]]
        counts.append(sorted((*wait["origin"].values(), wait["per_step"]) for wait in repeating))
        assert any(library in wait["origin"]["file"] for wait in repeating)
        assert library != "transformers" or 0.5 in [wait["per_step"] for wait in repeating]
        assert not any("Keep the value as a tensor" in wait["instead"] for wait in repeating)
    assert counts[0] == counts[1]
