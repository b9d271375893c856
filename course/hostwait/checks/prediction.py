"""Asks the learner for a guess, and only then runs the code that gives the answer."""

import math
import numbers
from collections.abc import Callable

from hostwait.checks.testing import clean_torch


def predict(guess: object) -> Callable[[Callable[[], object]], None]:
    """Run the decorated function immediately, and compare its result with `guess`.

    If it raises, the answer is "error". A wrong guess does not fail: predictions earn no points.

    Example:
        @checks.predict("cuda:0")
        def device_of_the_result():
            return torch.ones(3).to("cuda").device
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
        verdict = "Right." if _matches(guess, answer) else f"The answer is {answer!r}."
        print(f"You predicted {guess!r}. {verdict}")

    return run


def _matches(guess: object, answer: object) -> bool:
    if isinstance(answer, list | tuple):
        same_size = isinstance(guess, list | tuple) and len(guess) == len(answer)
        return same_size and all(map(_matches, guess, answer))  # type: ignore[call-overload]
    if isinstance(answer, float) and isinstance(guess, numbers.Real) and not math.isnan(answer):
        return math.isclose(guess, answer, rel_tol=0.01)
    return _normalize(guess) == _normalize(answer)


def _normalize(value: object) -> str:
    """Make 3, 3.0 and "3" compare equal, and also torch.float32 and "float32"."""
    return str(value).strip().lower().removeprefix("torch.").removesuffix(".0")
