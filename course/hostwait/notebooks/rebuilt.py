"""The data classes for a learner's notebook after repair.py has rebuilt it."""

from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from hostwait.notebooks.lesson import Cell
from hostwait.notebooks.pictures import Attachments
from hostwait.notebooks.review_reasons import ReviewReason


class RunPolicy(Enum):
    ALWAYS = auto()
    IF_NEEDED = auto()
    NEVER = auto()


@dataclass(eq=False)
class RebuiltCell:
    """A cell of the rebuilt notebook. `cell` is None for one that the learner added."""

    source: str
    is_code: bool
    run: RunPolicy
    cell: Cell | None = None

    @property
    def from_lesson(self) -> bool:
        return self.cell is not None and not self.cell.is_editable


@dataclass
class RebuiltNotebook:
    pieces: list[RebuiltCell] = field(default_factory=list)
    repairs: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # Choices that a person should confirm.
    review_reasons: list[ReviewReason] = field(default_factory=list)
    pictures: Attachments = field(default_factory=dict)
    files: dict[str, Path] = field(default_factory=dict)  # The learner's, for the working folder.
    is_this_lesson: bool = True
    is_attempted: bool = True

    @property
    def own_code(self) -> list[str]:
        return [piece.source for piece in self.pieces if piece.is_code and not piece.from_lesson]
