"""Updates the gradebook's list of a lesson's cells from source/, even after grading has begun."""

import json
from typing import Any

from nbformat import NotebookNode
from nbgrader import utils
from nbgrader.api import (
    Comment,
    Grade,
    Gradebook,
    GradeCell,
    Notebook,
    SolutionCell,
    SourceCell,
    TaskCell,
)
from nbgrader.preprocessors import SaveCells

from hostwait.errors import UserError


class UpdateCells(SaveCells):
    """Replaces `SaveCells`, which refuses to add or remove a cell once there are submissions."""

    def preprocess(self, nb: NotebookNode, resources: Any) -> tuple[NotebookNode, Any]:
        where = resources["nbgrader"]
        course = self.config.CourseDirectory.get("course_id", "default_course")
        with Gradebook(where["db_url"], course) as gradebook:
            save_cells(gradebook, where["assignment"], where["notebook"], nb.cells, nb.metadata)
        return nb, resources


def save_cells(
    gradebook: Gradebook, assignment: str, name: str, cells: list[Any], metadata: Any
) -> None:
    gradebook.update_or_create_assignment(assignment)
    notebook = gradebook.update_or_create_notebook(name, assignment)
    notebook.kernelspec = json.dumps(metadata.get("kernelspec", {}))
    with gradebook.db.no_autoflush:
        _update(gradebook, notebook, _expected_cells(cells))
    gradebook.db.commit()


def _expected_cells(cells: list[NotebookNode]) -> dict[tuple[type, str], dict[str, Any]]:
    expected: dict[tuple[type, str], dict[str, Any]] = {}
    for cell in cells:
        metadata = cell.metadata.get("nbgrader", {})
        name, locked = metadata.get("grade_id"), utils.is_locked(cell)
        scoring = {"max_score": float(metadata.get("points", 0)), "cell_type": cell.cell_type}
        if utils.is_grade(cell):
            expected[GradeCell, name] = scoring
        if utils.is_task(cell):
            expected[TaskCell, name] = scoring
        if utils.is_solution(cell):
            expected[SolutionCell, name] = {}
        if locked or utils.is_solution(cell) or utils.is_task(cell):
            expected[SourceCell, name] = {
                "cell_type": cell.cell_type,
                "locked": locked,
                "source": cell.source,
                "checksum": metadata.get("checksum"),
            }
    return expected


def _update(gradebook: Gradebook, notebook: Notebook, expected: dict[Any, dict[str, Any]]) -> None:
    db = gradebook.db
    cells = [*notebook.grade_cells, *notebook.solution_cells, *notebook.task_cells]
    known = {(type(cell), cell.name): cell for cell in [*cells, *notebook.source_cells]}
    for key in known.keys() - expected.keys():
        _remove(gradebook, known[key])
    for (kind, name), fields in expected.items():
        if cell := known.get((kind, name)):
            if "max_score" in fields and fields["max_score"] != cell.max_score:
                _require_confirmation(gradebook, cell)
            for field, value in fields.items():
                setattr(cell, field, value)
            continue
        db.add(cell := kind(name=name, notebook=notebook, **fields))
        for submission in notebook.submissions:
            if kind in (GradeCell, TaskCell):
                db.add(Grade(cell=cell, notebook=submission))
            if kind in (SolutionCell, TaskCell):
                db.add(Comment(cell=cell, notebook=submission))


def _require_confirmation(gradebook: Gradebook, cell: Any) -> None:
    """Ask for the cell's manual marks to be confirmed, because its maximum points have changed."""
    for grade in gradebook.db.query(Grade).filter_by(cell_id=cell.id):
        grade.needs_manual_grade |= grade.manual_score is not None


def _remove(gradebook: Gradebook, cell: Any) -> None:
    grades = gradebook.db.query(Grade).filter_by(cell_id=cell.id).all()
    comments = gradebook.db.query(Comment).filter_by(cell_id=cell.id).all()
    manual = [grade for grade in grades if grade.manual_score is not None or grade.extra_credit]
    manual += [comment for comment in comments if comment.manual_comment]
    if manual:
        students = ", ".join(sorted({entry.student.id for entry in manual})[:5])
        raise UserError(
            f"The cell {cell.name} is gone from the source, but has manual marks or comments "
            f"({students}). Put a cell with that id back, or first clear them in Formgrader."
        )
    for entry in [*grades, *comments, cell]:
        gradebook.db.delete(entry)
