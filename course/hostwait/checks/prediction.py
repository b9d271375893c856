"""Asks for a guess, and only then runs the code that settles it."""

import math
import numbers
from collections.abc import Callable

from hostwait.checks.testing import clean_torch


def predict(guess: object) -> Callable[[Callable[[], object]], None]:
    """Run the decorated function at once, and compare what it returns with `guess`.

    If it raises, the answer is "error". A wrong guess is no failure: predictions earn no points.
    """

    def run(snippet: Callable[[], object]) -> None:
        if guess is ...:
            print("Prediction: not attempted yet. Replace the ... with your guess and run again.")
            return
        try:
            with clean_torch():
                answer = snippet()
        except Exception as error:
            print(f"{type(error).__name__}: {error}".rstrip(), end="\n\n")
            answer = "error"
        verdict = "Right." if _agree(guess, answer) else f"The answer is {answer!r}."
        print(f"You predicted {guess!r}. {verdict}")

    return run


def _agree(guess: object, answer: object) -> bool:
    if isinstance(answer, list | tuple):
        alike = isinstance(guess, list | tuple) and len(guess) == len(answer)
        return alike and all(map(_agree, guess, answer))  # type: ignore[call-overload]
    if isinstance(answer, float) and isinstance(guess, numbers.Real) and not math.isnan(answer):
        return math.isclose(guess, answer, rel_tol=0.01)
    return _spelling(guess) == _spelling(answer)


def _spelling(value: object) -> str:
    """3, 3.0 and "3" are one guess, as are torch.float32 and "float32"."""
    return str(value).strip().lower().removeprefix("torch.").removesuffix(".0")
