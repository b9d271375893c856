"""Generates the questions of one paper, and the text that presents each on screen or in print."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from hostwait.exams.kinds import QuestionKind
from hostwait.exams.question import Prediction, Question, Repair

HALFWAY_POINTS = 3


@dataclass(frozen=True)
class Item:
    """A numbered question. `name` is the answer cell's id, and the name that it must define."""

    number: int
    name: str
    kind: QuestionKind
    question: Question

    def code(self, text: str, suffix: str = "") -> str:
        """Replace the placeholder FUNCTION in a repair's code with this item's name."""
        named = text.replace("FUNCTION_inputs", f"{self.name}_inputs")
        return named.replace("FUNCTION", self.name + suffix)

    @property
    def task(self) -> str:
        """What the student is asked to do, in Markdown."""
        question = self.question
        if isinstance(question, Prediction):
            return question.ask
        return (
            f"`{self.name}_slow` is right, but it makes the host wait in every step. "
            f"{question.about}\n\n"
            f"Write `{self.name}`, which takes the same arguments and returns the same dict of "
            "Python numbers and lists. It must still call the model on the device, and leave the "
            "other arguments as they are. It may "
            f"wait at most **{question.budget} times in a call**, however many steps it takes. "
            f"With the right results and at most {question.halfway} waits in {question.steps} "
            f"steps, it earns {HALFWAY_POINTS} of the {self.kind.points} points. "
            "Some lines only look as if they wait."
        )

    @property
    def program(self) -> str:
        if isinstance(self.question, Repair):
            return self.code(self.question.faulty, "_slow")
        return self.question.program

    @property
    def solution(self) -> str:
        """The answer as a student would write it."""
        if isinstance(self.question, Repair):
            return self.code(self.question.repaired)
        return repr(self.question.answer).replace("'", '"')


def draw(kinds: Sequence[QuestionKind], seed: str, last_lesson: int) -> list[Item]:
    items, seen = [], Counter[str]()
    for number, kind in enumerate(kinds, 1):
        seen[kind.name] += 1
        name = kind.name if seen[kind.name] == 1 else f"{kind.name}_{seen[kind.name]}"
        items.append(Item(number, name, kind, kind.question(f"{seed} {number}", last_lesson)))
    return items


def numbered(program: str) -> str:
    lines = program.splitlines()
    return "\n".join(f"{number:2}  {line}" for number, line in enumerate(lines, 1))
