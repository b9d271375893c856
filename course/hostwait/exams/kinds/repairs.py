"""Questions that ask to remove the waits from a generated loop without changing its results."""

from random import Random

from hostwait import checks
from hostwait.exams import judge
from hostwait.exams.programs import GeneratedLoop, compose
from hostwait.exams.question import Repair
from hostwait.trace.records import Wait

FAULTS = 4  # The number of lines in the loop that wait.
_ATOL = 2e-3  # Larger than the tolerance of the paper's checks.


class OneSided(judge.Ambiguous):
    """On the visible test's data, an `if` could be replaced by one of its branches."""


def generate(loop: str, rng: Random, last_lesson: int) -> Repair:
    program = compose(loop, rng, last_lesson, FAULTS)
    in_loop, outside = _waits(program, program.faulty)
    remaining, needed = _waits(program, program.repaired)
    if remaining or len({wait.site.line for wait in in_loop}) != FAULTS or len(in_loop) != FAULTS:
        raise judge.Ambiguous(f"Each fault must cost one wait a step:\n{program.faulty}")
    # A valid repair may move each waiting line out of the loop, where it still waits once.
    budget = max(len(needed), len(outside)) + FAULTS
    # With more steps than the budget, any wait that is left in the loop exceeds the budget.
    steps = budget + 1
    _require_both_branches(program, [wait.site.line or 0 for wait in in_loop], steps)
    return Repair(
        program.about,
        program.inputs,
        program.faulty,
        program.repaired,
        steps,
        budget,
        budget + steps * FAULTS // 2,
        "These lines wait in every step:\n\n" + judge.why_they_wait(in_loop, advice=True),
    )


def _require_both_branches(program: GeneratedLoop, faults: list[int], steps: int) -> None:
    lines = program.faulty.splitlines()
    repaired = {line.strip() for line in program.repaired.splitlines()}
    variants = [
        program.faulty.replace(lines[at - 1].strip(), f"if {outcome}:")
        for at in faults
        if lines[at - 1].strip().startswith("if ")
        for outcome in (False, True)
        if not (outcome and lines[at].strip() in repaired)  # `if True:` would be a valid repair.
    ]
    expected = _outcome(program, program.faulty, steps) if variants else None
    for source in variants:
        try:
            checks.equal(_outcome(program, source, steps), expected, "the outcome", atol=_ATOL)
        except checks.CheckFailed:
            continue
        raise OneSided(source)


def _outcome(program: GeneratedLoop, source: str, steps: int) -> object:
    setup = f'{program.inputs}\narguments = FUNCTION_inputs(0, "cpu", {steps})'
    with judge.run(setup, source) as run:
        return run.value("FUNCTION(*arguments), arguments[0].state_dict()")


def _waits(program: GeneratedLoop, source: str) -> tuple[list[Wait], list[Wait]]:
    """Run one step of `source`. Return the waits inside the loop, and those outside it."""
    setup = f'{program.inputs}\narguments = FUNCTION_inputs(0, "cuda", 1)'
    with judge.run(setup, source, then="FUNCTION(*arguments)") as run:
        waits = list(run.trace.waits)
    lines = source.splitlines()
    start = next(at for at, line in enumerate(lines) if line.startswith("    for "))
    end = next(at for at in range(start + 1, len(lines)) if not lines[at].startswith(" " * 8))
    inside = [wait for wait in waits if start < (wait.site.line or 0) <= end]
    return inside, [wait for wait in waits if wait not in inside]
