"""What may have cost a learner points through no fault of the answer."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReviewReason:
    """It matters only if points were lost. A person then decides whether it was the cause."""

    cause: str
    exercises: frozenset[str] | None = None  # Those that it can have touched. None means all.
    # Whether it can make an exercise look as if it was never attempted.
    hides_work: bool = False

    def touches(self, exercise: str, is_blank: bool) -> bool:
        concerned = self.exercises is None or exercise in self.exercises
        return concerned and (self.hides_work or not is_blank)
