"""Describes a problem, other than a wrong answer, that may have cost a learner points."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReviewReason:
    """A problem that a person must review, but only if an affected exercise lost points."""

    cause: str
    exercises: frozenset[str] | None = None  # The affected exercises. None means all.
    # Whether it can make an exercise look as if it was never attempted.
    hides_work: bool = False

    def touches(self, exercise: str, is_blank: bool) -> bool:
        is_affected = self.exercises is None or exercise in self.exercises
        return is_affected and (self.hides_work or not is_blank)
