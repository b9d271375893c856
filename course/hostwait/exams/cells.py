"""Turns questions into notebooks: an exam's key (an nbgrader source notebook), or a drill.

Each notebook contains its own answers, limits and tests, and uses only hostwait's public checks.
Later changes to the generators therefore cannot change how it is graded.
"""

from collections.abc import Callable, Sequence
from typing import Any

from hostwait.exams.paper import HALFWAY_POINTS, Item, numbered
from hostwait.exams.question import Prediction, Repair

Node = dict[str, Any]

# torch.optim is slow on first use. Every paper imports it, so that the grader preloads it once.
_SETUP = """\
import torch
import torch.nn.functional as F
import torch.optim
from torch import nn

import hostwait
from hostwait import checks

%load_ext hostwait"""
_WORDS_OF_SOURCE = '''\
import re


def words_of(answer):
    """What an answer says, whatever its order, brackets, quotes or spelling."""
    parts = answer if isinstance(answer, list | tuple | set) else [answer]
    text = " ".join(map(str, parts)).lower()
    words = re.findall(r"-?[\\w:.]+", re.sub(r"\\b(torch|self|model)\\.|\\.0+\\b", "", text))
    same = {"cuda": "cuda:0", "half": "float16", "float": "float32", "double": "float64"}
    same |= {"long": "int64", "host": "cpu"}
    return sorted({same.get(word, word) for word in words})'''
_DRILL_HELPERS = f"""\
import hashlib
{_WORDS_OF_SOURCE}


def fingerprint(answer):
    return hashlib.sha256(str(words_of(answer)).encode()).hexdigest()[:12]"""

_REPAIR_CHECK = '''\
{inputs}


def {name}_check(answer, seed, steps, waits):
    """Runs an answer on the device, and the slow version on the host."""
    rows = {{"cpu": 0, "cuda": 0}}

    def count_rows(layer, given, result):
        rows[result.device.type] += result[..., 0].numel()

    def inputs_on(device):
        model, *others = {name}_inputs(seed, device, steps)
        getattr(model, "head", model).register_forward_hook(count_rows)
        return model, *others

    on_device = inputs_on("cuda")
    call = checks.call(answer, *on_device)
    checks.require(isinstance(call.result, dict), "did not return a dict")
    strayed, before, on_host = rows["cpu"], inputs_on("cuda"), inputs_on("cpu")
    call.returns({name}_slow(*on_host), atol=1e-3)
    stays = not strayed and rows["cuda"] >= rows["cpu"]
    checks.require(stays, "did not call the model on the device for every row")
    for name, weight in on_device[0].named_parameters():
        right = on_host[0].get_parameter(name).detach()
        checks.equal(weight.detach().cpu(), right, f"the model's {{name}}", atol=1e-4)
    checks.equal(on_device[1], before[1], "the input after the call")
    call.waits(at_most=waits)'''
_REPAIR_TEST = """\
@checks.test("{name}")
def {title}():
    {name}_check({name}, seed={seed}, steps={steps}, waits={waits})"""
_FORM_TEST = """\
@checks.test("{name}")
def has_the_right_form():
    words = words_of({name})
    fits = {condition}
    checks.require(words and fits, {problem!r})"""


def _cell(name: str, source: str, kind: str = "code", **marks: object) -> Node:
    flags = {"grade": False, "solution": False, "task": False, "locked": not marks.get("solution")}
    metadata: Node = {"nbgrader": {"schema_version": 3, "grade_id": name, **flags, **marks}}
    if marks.get("grade"):
        metadata["tags"] = ["raises-exception"]  # So that Run All goes on past a failed check.
    if name == "given_words" or (name.startswith("given_") and name.endswith("_check")):
        metadata["jupyter"] = {"source_hidden": True}
        source = f"# What the checks need. Run it; there is nothing to read here.\n{source}"
    cell: Node = {"id": name, "cell_type": kind, "metadata": metadata, "source": source}
    return cell | {"outputs": [], "execution_count": None} if kind == "code" else cell


def _notebook(cells: list[Node]) -> Node:
    kernel = {"name": "python3", "display_name": "Python 3 (ipykernel)", "language": "python"}
    metadata = {"kernelspec": kernel, "language_info": {"name": "python"}}
    return {"nbformat": 4, "nbformat_minor": 5, "metadata": metadata, "cells": cells}


def _fenced(code: str) -> str:
    return f"```python\n{code}\n```"


def _add_hidden(visible: str, hidden: str) -> str:
    return f"{visible}\n\n\n### BEGIN HIDDEN TESTS\n{hidden}\n### END HIDDEN TESTS"


def _runnable(program: str) -> str:
    """Add line numbers as comments, so that the listing can still be copied and run."""
    lines = program.splitlines()
    width = max(map(len, lines))
    return "\n".join(f"{line:{width}}  # {number}" for number, line in enumerate(lines, 1))


def _prompt_cells(item: Item, note: str, listing: Callable[[str], str] = numbered) -> list[Node]:
    """The cells that come before the answer."""
    question, name = item.question, item.name
    head = f"## {item.number}. {item.kind.title}" + f"\n\n*{note}*" * bool(note)
    if isinstance(question, Repair):
        check = _REPAIR_CHECK.format(name=name, inputs=item.code(question.inputs))
        return [
            _cell(f"{name}_prompt", f"{head}\n\n{item.task}", "markdown"),
            _cell(f"given_{name}_slow", item.program),
            _cell(f"given_{name}_check", check),
        ]
    given = f"This has run already:\n\n{_fenced(question.setup)}\n\nThen:" * bool(question.setup)
    form = f"Write your answer in this form: `{name} = {question.example}`."
    parts = [head, given, _fenced(listing(question.program)), item.task, form]
    return [_cell(f"{name}_prompt", "\n\n".join(filter(None, parts)), "markdown")]


def _form_test(name: str, question: Prediction) -> str:
    condition, problem = "len(words) == 1 and words[0].isdigit()", "is not a whole number"
    if question.words:
        condition = f'set(words) <= set("{" ".join(question.words)}".split())'
        problem = f"should be written like {question.example}, with what the question offers"
    return _FORM_TEST.format(name=name, condition=condition, problem=problem)


def _repair_tests(name: str, question: Repair, seed: int) -> dict[str, tuple[str, str]]:
    """A visible and a hidden test for each of the two goals."""
    steps, tests = question.steps, {}
    for goal, title, waits, extra_steps in (
        ("halfway", "is_at_least_halfway", question.halfway, 0),
        ("budget", "meets_the_budget", question.budget, 3),
    ):
        fields = {"name": name, "title": title, "waits": waits}
        tests[goal] = (
            _REPAIR_TEST.format(seed=0, steps=steps, **fields),
            _REPAIR_TEST.format(seed=seed + extra_steps, steps=steps + extra_steps, **fields),
        )
    return tests


def key(exam: str, student: str, code: str, items: Sequence[Item], seed: int) -> Node:
    """Build a student's paper with its solutions. `seed` determines the hidden tests' inputs."""
    total = sum(item.kind.points for item in items)
    intro = (
        f"# {exam}\n\nThis is the paper of `{student}`, with the code {code}. It has {len(items)} "
        f"questions and {total} points. Nobody else has the same questions, so hand in this file, "
        "under its name.\n\nRun the next two cells first. Write only in the cells that say `YOUR "
        "ANSWER HERE` or `YOUR CODE HERE`. The check under a short answer looks only at its form, "
        "and a short answer earns all of its points or none. The checks under a repair run it, "
        "and grading runs it on other data too."
    )
    cells = [
        _cell("title", intro, "markdown"),
        _cell("setup", _SETUP),
        _cell("given_words", _WORDS_OF_SOURCE),
    ]
    for item in items:
        name, question = item.name, item.question
        cells += _prompt_cells(item, f"{item.kind.points} points. Paper {code}.")
        if isinstance(question, Prediction):
            model = f"### BEGIN SOLUTION\n{name} = {item.solution}\n### END SOLUTION"
            right = (
                f'@checks.test("{name}")\ndef is_right():\n'
                f"    checks.require(words_of({name}) == words_of({item.solution}), "
                '"is not the right answer")'
            )
            tests = {"value": (_add_hidden(_form_test(name, question), right), item.kind.points)}
        else:
            head, colon, body = item.solution.partition("):\n")
            model = f"{head}{colon}    ### BEGIN SOLUTION\n{body}\n    ### END SOLUTION"
            points = HALFWAY_POINTS, item.kind.points - HALFWAY_POINTS
            goals = _repair_tests(name, question, seed).items()
            tests = {
                goal: (_add_hidden(*pair), test_points)
                for (goal, pair), test_points in zip(goals, points, strict=True)
            }
        cells.append(_cell(name, model, solution=True))
        cells += [
            _cell(f"{name}_{goal}", source, grade=True, points=test_points)
            for goal, (source, test_points) in tests.items()
        ]
    return _notebook(cells)


def drill(title: str, repeat_command: str, items: Sequence[Item]) -> Node:
    intro = (
        f"# {title}\n\nThese questions were generated for this notebook, and the simulator settled "
        "their answers. Work each one out before you check it. "
        f"For new ones, run `{repeat_command}`."
    )
    cells = [_cell("title", intro, "markdown"), _cell("setup", _SETUP)]
    cells.append(_cell("given_words", _DRILL_HELPERS))
    for item in items:
        name, question = item.name, item.question
        note = "The answer cell starts as a copy of the slow version."
        cells += _prompt_cells(item, note * isinstance(question, Repair), _runnable)
        if isinstance(question, Prediction):
            start, shown = f"{name} = ...  # YOUR ANSWER HERE", f"`{item.solution}`"
            test = (
                f'{_form_test(name, question)}\n\n\n@checks.test("{name}")\ndef is_right():\n'
                f'    right = fingerprint({name}) == "{_fingerprint(question)}"\n'
                '    hint = "Copy the code into a new cell, and try running it."\n'
                '    checks.require(right, "is not the right answer", hint=hint)'
            )
        else:
            start = item.code(question.faulty)  # Its line numbers match the explanation.
            shown = f"One repair:\n\n{_fenced(item.solution)}"
            test = "\n\n\n".join(pair[0] for pair in _repair_tests(name, question, 0).values())
        why = f"<details><summary>The answer, and why</summary>\n\n{shown}"
        cells += [
            _cell(name, start, solution=True),
            _cell(f"{name}_check", test, grade=True, points=item.kind.points),
            _cell(f"{name}_why", f"{why}\n\n{question.explanation}\n\n</details>", "markdown"),
        ]
    return _notebook(cells)


def _fingerprint(question: Prediction) -> str:
    """Hash the answer with the drill's own code, so that the check need not reveal the answer."""
    names: dict[str, Any] = {}
    exec(_DRILL_HELPERS, names)
    return names["fingerprint"](question.answer)
