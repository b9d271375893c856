"""Tests which uses of a placeholder value count as choosing a branch or a shape.

In these programs, `read()` returns a placeholder.
"""

import linecache
import runpy
import sys
import textwrap
from types import SimpleNamespace

import pytest

from hostwait.hollow import dataflow
from hostwait.trace import sites

METER = """
class Meter:
    total = count = 0
    def update(self, value, n=1):
        self.total += value * n
        self.count += n
    @property
    def mean(self):
        return self.total / self.count
meter = Meter()
meter.update(read())
"""

LIBRARY = """
class EarlyStopping:
    pass
def evaluate(read):
    metrics = {}
    getattr(metrics, "__setitem__")("loss", read())
    return metrics
"""

# The line that makes the choice ends in a comment that says what it chooses.
DECIDES = [
    "if read() > 0:  # branch\n    work()",
    "if tensor:  # branch\n    work()",
    "if True and not tensor:  # branch\n    work()",
    "while float(tensor) > 1:  # branch\n    pass",
    "value = read()\nif math.exp(value) > 2:  # branch\n    work()",
    "work() if read() else None  # branch",
    "tensor and work()  # branch",
    "[work() for _ in range(2) if tensor]  # branch",
    "for _ in range(int(read())):  # branch\n    work()",
    "for _ in range(tensor):  # shape\n    work()",
    "n = int(read())\nrows[:n]  # shape",
    "rows[:tensor]  # shape",
    "np.zeros((int(read()), 3))  # shape",
    "keep = np.array([read(), 1]) > 0\nnp.ones(2)[keep]  # shape",
    "[work, work][int(read())]()  # branch",
    "losses = []\nlosses.append(read())\nif np.mean(losses) < 1:  # branch\n    work()",
    "log = {'loss': read()}\nif log['loss'] > 1:  # branch\n    work()",
    "def loss():\n    return 1, read()\n_, last = loss()\nif last:  # branch\n    work()",
    "def loss():\n    return sum([read() for _ in rows])\nif loss():  # branch\n    work()",
    "def deep(n):\n    return deep(n - 1) if n else read()\nif deep(3):  # branch\n    work()",
    "def each():\n    yield read()\nfor loss in each():\n    if loss:  # branch\n        work()",
    "def check(*, loss):\n    if loss > 1:  # branch\n        work()\ncheck(loss=read())",
    "def keep():\n    global last\n    last = read()\nkeep()\nif last:  # branch\n    work()",
    "last = 1\nfor _ in rows:\n    if last > 0:  # branch\n        work()\n    last = read()",
    "bad = 0\nif read() > 1:\n    bad += 1\nif bad > 2:  # branch\n    work()",
    METER + "log = {}\nlog.update(a=read())\nif np.mean(log['a']):  # branch\n    work()",
    "if trainer.evaluate(read)['loss'] > 1:  # branch\n    work()",
    "stop = trainer.EarlyStopping()  # branch\ntrainer.evaluate(read)",
    "def on_log(logs):\n    if logs['loss'] < 1:  # branch\n        work()\ntrainer.evaluate(read)",
    "if read() > 1:  # branch\n    trainer.should_stop = True",
    "def fill(d):\n    d['a'] = read()\nlog = {}\nfill(log)\nif log['a']:  # branch\n    work()",
    "host = type('Tensor', (), {'copy_': read})()\nhost.copy_(1)\nif host:  # branch\n    work()",
    METER + "if meter.mean < 1:  # branch\n    work()",
    """
    class Stopper:
        def __call__(self, loss):
            if loss < 1:  # branch
                work()
    stop = Stopper()
    stop(read())
    """,
]
HARMLESS = [
    "print(f'{read():.3f}', tensor and 1)",
    "total = 0\nfor step in rows:\n    total += read()\n    if step % 2:\n        print(total)",
    "loss = read()\nif math.isnan(loss) or not np.isfinite(loss):\n    work()",
    "loss = read()\nif loss != loss or loss == float('inf') or loss in (math.inf, -math.inf):\n"
    "    work()",
    "if math.isnan(tensor):\n    work()",
    "assert read() < 1",
    "if read() > 1:\n    raise ValueError('too large')",
    "best = 1\nloss = read()\nif loss < best:\n    best = loss\nprint(min(best, loss))",
    "total = read()\nprint(1 / total if total else 0)",
    "losses = [read()]\nif losses and len(losses) > 9:\n    work()",
    "loss = read()\nif loss is not None:\n    work()",
    "log = {'step': 1}\nlog['loss'] = read()\nif log['step'] and 'loss' in log:\n    work()",
    "def loss():\n    return 1, read()\nstep, _ = loss()\nif step:\n    work()",
    "for i, loss in enumerate([read()]):\n    if i % 2:\n        work()",
    "for x in rows:\n    if x:\n        work()\nx = read()",
    "x = read()\nfor x in rows:\n    if x:\n        work()",
    "print(['cat', 'dog'][int(read())], np.full(3, read()))",
    "if read() > 0:  # hostwait: accept\n    work()",
    "def on_log(logs):\n    if 'loss' in logs:\n        work()\nprint(trainer.evaluate(read))",
    METER + "if meter.count > 1:\n    print(meter.mean)",
]


@pytest.fixture
def uses(tmp_path):
    def run(program):
        stacks = []
        linecache.clearcache()  # Forget the source of other tests' programs.

        def read(*_):
            stacks.append(dataflow.stack_of(sites.frames(sys._getframe(1))))
            return 0.0

        def as_bool(_):
            stacks.append(dataflow.stack_of(sites.frames(sys._getframe(1))))
            return False

        def as_index(_):
            stacks.append(dataflow.stack_of(sites.frames(sys._getframe(1))))
            return 0

        methods = {"__float__": read, "__bool__": as_bool, "__index__": as_index}
        given = {"read": read, "tensor": type("Tensor", (), methods)(), "work": lambda: None}
        library = tmp_path / "site-packages" / "trainer.py"
        library.parent.mkdir()
        library.write_text(LIBRARY)
        given["trainer"] = SimpleNamespace(**runpy.run_path(str(library)))
        path = tmp_path / "train.py"
        path.write_text(f"import math, numpy as np; rows = [1, 2]\n{textwrap.dedent(program)}\n")
        runpy.run_path(str(path), given)
        assert stacks
        return {(use.choice, use.site.source) for s in stacks if (use := dataflow.first_use(s))}

    return run


@pytest.mark.parametrize("program", DECIDES)
def test_a_choice_is_found_with_its_line(uses, program):
    (line,) = (line.strip() for line in program.splitlines() if "#" in line)
    assert uses(program) == {(line.split()[-1], line)}


@pytest.mark.parametrize("program", HARMLESS)
def test_logging_and_checks_choose_nothing(uses, program):
    assert uses(program) == set()


def test_code_with_no_source_is_not_taken_to_be_harmless():
    stack = eval("stack_of([frame()])", {"stack_of": dataflow.stack_of, "frame": sys._getframe})
    assert dataflow.first_use(stack).site.file == "<string>"


def test_code_with_no_source_that_only_starts_a_library_decides_nothing(tmp_path):
    (library := tmp_path / "site-packages" / "runner.py").parent.mkdir()
    library.write_text("def run(function):\n    return function()\n")
    frames = []

    def read():
        frames.extend(dataflow.stack_of(sites.frames(sys._getframe(1))))

    def log():
        print(read())

    exec("run(log)", {"run": runpy.run_path(str(library))["run"], "log": log})
    assert frames[2].code.co_filename == "<string>"
    assert dataflow.first_use(tuple(frames[:3])) is None
