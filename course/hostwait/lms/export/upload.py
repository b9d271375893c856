"""Builds the CSV that uploads final scores to Canvas or Moodle without changing other grades."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from hostwait.classroom.course import Course
from hostwait.classroom.grading import results
from hostwait.classroom.grading.results import Status
from hostwait.classroom.lms_store import ImportedFile, LmsStore
from hostwait.classroom.spreadsheet import escape_formula
from hostwait.errors import UserError, command
from hostwait.lms import canvas, moodle
from hostwait.lms.export import column_matching
from hostwait.lms.export.csv_export import (
    Export,
    Grades,
    csv_text,
    handed_in,
    usual_maximum,
    withheld_notes,
)
from hostwait.lms.roster.importer import list_ids
from hostwait.lms.roster.sheet import table_of
from hostwait.lms.roster.table import TableRow, number

_EXCUSED = ("EX", "N/A")


@dataclass
class _FilledColumn:
    """One lesson's column: whose cells were filled, and whose differ from the imported file."""

    column: int
    students: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def to_canvas(course: Course, wanted: str | None, column: str | None) -> Export:
    saved = LmsStore.read(course).canvas
    sheet = saved and canvas.Gradebook.find(table_of(saved.grid, saved.separator))
    if not saved or not sheet:
        raise UserError(
            "No Canvas gradebook has been imported. Export it from Canvas's Grades page, "
            "and run `hostwait roster` on that file."
        )
    grades = _graded(course, wanted)
    if column and len(grades) > 1:
        raise UserError(f"--column is for one lesson. Name one of: {', '.join(grades)}.")
    user = sheet.column({"id"})
    lines = {saved.students[row[user]]: row for row in sheet.rows if row[user] in saved.students}
    earlier = column_matching.earlier_columns(course)
    heading_of = {
        lesson: column_matching.canvas_column(
            sheet, lesson, column, earlier.get(lesson), partial(_has_conflict, sheet, lines, rows)
        )
        for lesson, rows in grades.items()
    }
    headings = [heading for heading in heading_of.values() if heading]
    if shared := next((heading for heading in headings if headings.count(heading) > 1), None):
        raise UserError(f"{shared!r} fits several lessons. Name a lesson, and give --column.")
    notes, filled = [], {}
    first_grade = min(sheet.assignments(), default=len(sheet.headings))
    comma = _has_decimal_commas([row.cells[first_grade:] for row in sheet.rows])
    for lesson, rows in grades.items():
        if heading := heading_of[lesson]:
            index = sheet.header.cells.index(heading)
        else:
            index = sheet.add_assignment(lesson, _decimal(usual_maximum(rows), comma))
            notes.append(
                f"No column is named after {lesson}, so one was added. Canvas will ask which "
                "assignment it is. To fill a column that is there, name the lesson and --column."
            )
        maximum = sheet.points_row[index] if sheet.points_row else ""
        if maximum and number(maximum) is None:
            raise UserError(
                f"Under {sheet.header[index]!r}, Points Possible is {maximum!r} and not a number. "
                "Export the gradebook again, and run `hostwait roster` on it."
            )
        filled[lesson] = _fill(lines, index, rows, number(maximum), comma)
        notes += [f"{lesson} goes into the column {sheet.header[index]!r}.", *filled[lesson].notes]
    columns, left_out = _pick_columns(filled)
    notes += [f"{lesson} is left out: {saved.name} has its grades already." for lesson in left_out]
    column_matching.remember_columns(
        course, {lesson: head for lesson, head in heading_of.items() if head}
    )
    students = columns[0].students if columns else []
    grid = sheet.upload([each.column for each in columns], [lines[who] for who in students])
    return _as_export(saved, grid, notes, list(grades))


def _pick_columns(filled: dict[str, _FilledColumn]) -> tuple[list[_FilledColumn], list[str]]:
    """Return the columns that can share one file, and the unchanged lessons that were left out.

    The columns must have the same students, because Canvas removes a grade whose cell is empty.
    """

    def have_same_students(columns: dict[str, _FilledColumn]) -> bool:
        return len({frozenset(each.students) for each in columns.values()}) <= 1

    columns = {lesson: each for lesson, each in filled.items() if each.students}
    if have_same_students(columns):
        return list(columns.values()), []
    changed = {lesson: each for lesson, each in columns.items() if each.changed}
    if have_same_students(changed):
        return list(changed.values()), [lesson for lesson in columns if lesson not in changed]
    commands = "".join(
        f"\n  hostwait export {command(lesson)} --to canvas > {command(f'{lesson}.csv')}"
        for lesson in changed
    )
    raise UserError(
        "These lessons have scores for different students. One file for all of them would have "
        "empty cells, and Canvas would erase any grade that you have given there. Export and "
        f"upload them one at a time:{commands}"
    )


def to_moodle(course: Course, wanted: str | None) -> Export:
    store = LmsStore.read(course)
    if not store.worksheets:
        raise UserError(
            "No Moodle worksheet has been imported. Download the assignment's grading worksheet, "
            "and run `hostwait roster` on that file."
        )
    grades = _graded(course, wanted)
    worksheets = {
        lesson: column_matching.worksheet(store, lesson, course.lessons()) for lesson in grades
    }
    usable = {lesson: saved for lesson, saved in worksheets.items() if saved}
    if not usable:
        raise column_matching.no_worksheet(list(grades))
    # A worksheet is for one lesson. If no lesson was named, use the worksheet imported last.
    saved = min(usable.values(), key=store.worksheets.index)
    fitting = [lesson for lesson in usable if usable[lesson] is saved]
    collected = [lesson for lesson in store.participants if lesson in fitting]
    if len(fitting) > 1 and not collected:
        raise UserError(
            f"{saved.name} could be the worksheet of {' or '.join(fitting)}. "
            f"Name one, as in `hostwait export {fitting[-1]} --to moodle`."
        )
    lesson = (collected or fitting)[-1]
    sheet = moodle.Worksheet.of(saved)
    assert sheet.grade is not None, "it was a worksheet when it was imported"
    maximum = number(sheet.rows[0][sheet.maximum])
    if maximum is None:
        raise UserError(
            f"{saved.name} has no maximum grade. Set the assignment's grade type to Point in "
            "Moodle, download the worksheet again, and run `hostwait roster` on it."
        )
    lines = {saved.students[sheet.participant(row)]: row for row in sheet.rows}
    comma = _has_decimal_commas([[row[sheet.grade], row[sheet.maximum]] for row in sheet.rows])
    filled = _fill(lines, sheet.grade, grades[lesson], maximum, comma)
    notes = [f"{lesson} goes into {saved.name}.", *filled.notes]
    notes += _moodle_warnings(sheet, {student: lines[student] for student in filled.changed})
    grid = sheet.upload([lines[student] for student in filled.students])
    return _as_export(saved, grid, notes, [lesson])


def _moodle_warnings(sheet: moodle.Worksheet, changed: dict[str, TableRow]) -> list[str]:
    """Return warnings about the rows whose grade the upload would change."""
    locked = sheet.column({"gradecanbechanged"})
    warnings: dict[str, Callable[[TableRow], object]] = {
        "Filled in, though Moodle has it as a draft": sheet.draft_status,
        "Locked in Moodle, which will skip it": lambda row: row[locked] == "No",
        # Moodle reads the time of the last grade with PHP's strtotime, which knows only English.
        "Graded before. Moodle cannot read its own dates in this language, and skips these unless "
        'you tick "Allow updating records that have been modified more recently in Moodle"': (
            lambda row: not sheet.is_english and (row[sheet.graded] not in ("", "-"))
        ),
    }
    found = {
        why: [who for who, row in changed.items() if fits(row)] for why, fits in warnings.items()
    }
    return [f"  {why}: {list_ids(students)}." for why, students in found.items() if students]


def _graded(course: Course, wanted: str | None) -> Grades:
    grades = handed_in(course, wanted)
    if not grades:
        raise UserError("Nothing has been handed in. Run `hostwait collect` and `hostwait grade`.")
    return grades


def _has_conflict(
    sheet: canvas.Gradebook, lines: dict[str, TableRow], rows: list[results.GradeRow], heading: str
) -> bool:
    """Whether the column holds any grade that differs from the one that we would write."""
    i = sheet.header.cells.index(heading)
    maximum = number(sheet.points_row[i]) if sheet.points_row else None
    ours = {row.roster_id: _scaled(row, maximum) for row in rows if row.score is not None}
    return any(
        line[i] and line[i].upper() not in _EXCUSED and number(line[i]) != ours.get(student, -1)
        for student, line in lines.items()
    )


def _scaled(row: results.GradeRow, maximum: float | None) -> float:
    """Scale the score to the LMS's maximum. In an exam, each student's key has its own total."""
    assert row.score is not None, "only work with a score is scaled"
    return round(row.score * (maximum / row.max_score if maximum and row.max_score else 1), 2)


def _fill(
    lines: dict[str, TableRow],
    index: int,
    rows: list[results.GradeRow],
    maximum: float | None,
    comma: bool,
) -> _FilledColumn:
    """Write each final score into column `index` of the student's row in `lines`."""
    filled, groups, changes = _FilledColumn(index), defaultdict(list), []
    for row in rows:
        student, line = row.roster_id, lines.get(row.roster_id)
        if row.status is Status.MISSING:
            continue
        if line is None:
            groups["Handed in, but not in this file"].append(student)
        elif line[index].upper() in _EXCUSED:
            groups[f"Left as {line[index]}"].append(student)
        elif row.final_score is not None:
            score = _decimal(_scaled(row, maximum), comma)
            if number(line[index]) != number(score):
                filled.changed.append(student)
                changes += [f"{student} from {line[index]} to {score}"] * bool(line[index])
            if row.final_score > row.max_score:
                groups["Above the maximum, which Canvas accepts and Moodle skips"].append(student)
            line.cells[index] = score
            filled.students.append(student)
    ours = usual_maximum(rows)
    scaled = f", scaled from {ours:g} points to {maximum:g}" if maximum and maximum != ours else ""
    filled.notes = [
        f"  Filled in {len(filled.students)} of {len(lines)}{scaled}.",
        *(f"  {why}: {list_ids(students)}." for why, students in groups.items()),
        *(f"  {note}" for note in withheld_notes(rows)),
        *(f"  Changed: {change}." for change in changes),
    ]
    return filled


def _as_export(
    saved: ImportedFile, grid: list[list[str]], notes: list[str], lessons: list[str]
) -> Export:
    notes.append(
        "The file holds only these grades, so uploading it changes no other. The maximum and who "
        f"is excused are as in {saved.name}, imported on {saved.imported}."
    )
    safe = [list(map(escape_formula, row)) for row in grid]
    return Export(csv_text(safe, saved.separator), notes, lessons)


def _has_decimal_commas(grid: list[list[str]]) -> bool:
    return any(re.fullmatch(r"[\d.]+,\d\d?", cell.strip()) for row in grid for cell in row)


def _decimal(points: float, comma: bool) -> str:
    return f"{points:.2f}".replace(".", "," if comma else ".")
