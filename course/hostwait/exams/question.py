"""The two types of generated question. Their answers and limits come from the simulator."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Prediction:
    """A program to read, and a question with one short answer.

    `setup` runs before `program`, whose lines are numbered from 1. `words` lists what an answer
    may consist of. If it is empty, the answer is a whole number.
    """

    setup: str
    program: str
    ask: str
    example: str  # Shows the format of an answer. It is never the correct one.
    words: tuple[str, ...]
    answer: int | str | list[int] | list[str]
    explanation: str


@dataclass(frozen=True)
class Repair:
    """A loop that is correct but waits (synchronizes) in every step, and one way to repair it.

    FUNCTION is a placeholder for the function's name, so a paper can have two repairs of one kind.
    """

    about: str
    inputs: str  # Defines `FUNCTION_inputs(seed, device, steps)`, which returns the arguments.
    faulty: str
    repaired: str
    steps: int
    budget: int  # The most waits allowed in one call, for any number of steps.
    halfway: int  # The limit for partial credit: `steps` steps with half of the waiting lines left.
    explanation: str


Question = Prediction | Repair
