"""Fills grades into the instructor's own Canvas or Moodle file, so that it uploads back."""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from hostwait.classroom import results
from hostwait.classroom.course import Course
from hostwait.classroom.lms_store import Copy, Store
from hostwait.classroom.results import Status
from hostwait.errors import UserError
from hostwait.lms import canvas, moodle, placement
from hostwait.lms.export import Export, Grades, csv_text, handed_in, inert
from hostwait.lms.roster import listing
from hostwait.lms.sheet import table_of
from hostwait.lms.table import Row, number

_EXCUSED = ("EX", "N/A")


def to_canvas(course: Course, wanted: str | None, column: str | None) -> Export:
    copy = Store.read(course).canvas
    sheet = copy and canvas.Gradebook.find(table_of(copy.grid, copy.separator))
    if not copy or not sheet:
        raise UserError(
            "No Canvas gradebook has been imported. Export it from Canvas's Grades page, "
            "and run `hostwait roster` on that file."
        )
    grades = _graded(course, wanted)
    if column and len(grades) > 1:
        raise UserError(f"--column is for one lesson. Name one of: {', '.join(grades)}.")
    user = sheet.column({"id"})
    lines = {copy.students[row[user]]: row for row in sheet.rows if row[user] in copy.students}
    earlier = placement.earlier_columns(course)
    places = {
        lesson: placement.canvas_column(
            sheet, lesson, column, earlier.get(lesson), partial(_holds_others, sheet, lines, rows)
        )
        for lesson, rows in grades.items()
    }
    headings = [heading for heading in places.values() if heading]
    if shared := next((heading for heading in headings if headings.count(heading) > 1), None):
        raise UserError(f"{shared!r} fits several lessons. Name a lesson, and give --column.")
    notes = []
    first_grade = min(sheet.assignments(), default=len(sheet.headings))
    comma = _has_decimal_commas([row.cells[first_grade:] for row in sheet.rows])
    for lesson, rows in grades.items():
        if heading := places[lesson]:
            at = sheet.header.cells.index(heading)
        else:
            at = sheet.add_assignment(lesson, _decimal(rows[0].max_score, comma))
            notes.append(
                f"No column is named after {lesson}, so one was added. Canvas will ask which "
                "assignment it is. To fill a column that is there, name the lesson and --column."
            )
        maximum = sheet.points_row[at] if sheet.points_row else ""
        if maximum and number(maximum) is None:
            raise UserError(
                f"Under {sheet.header[at]!r}, Points Possible is {maximum!r} and not a number. "
                "Export the gradebook again, and run `hostwait roster` on it."
            )
        notes.append(f"{lesson} goes into the column {sheet.header[at]!r}.")
        notes += _fill(lines, at, rows, number(maximum), comma)
    placement.remember_columns(course, {lesson: head for lesson, head in places.items() if head})
    return _filled(copy, sheet.grid(), first_grade, notes, list(grades))


def to_moodle(course: Course, wanted: str | None) -> Export:
    store = Store.read(course)
    if not store.worksheets:
        raise UserError(
            "No Moodle worksheet has been imported. Download the assignment's grading worksheet, "
            "and run `hostwait roster` on that file."
        )
    grades = _graded(course, wanted)
    copies = {lesson: placement.worksheet(store, lesson, course.lessons()) for lesson in grades}
    usable = {lesson: copy for lesson, copy in copies.items() if copy}
    if not usable:
        raise placement.no_worksheet(list(grades))
    # A worksheet holds one lesson. Unless one was named, it is the one imported last.
    copy = min(usable.values(), key=store.worksheets.index)
    fitting = [lesson for lesson in usable if usable[lesson] is copy]
    collected = [lesson for lesson in store.participants if lesson in fitting]
    if len(fitting) > 1 and not collected:
        raise UserError(
            f"{copy.name} could be the worksheet of {' or '.join(fitting)}. "
            f"Name one, as in `hostwait export {fitting[-1]} --to moodle`."
        )
    lesson = (collected or fitting)[-1]
    sheet = moodle.Worksheet.of(copy)
    assert sheet.grade is not None, "it was a worksheet when it was imported"
    maximum = number(sheet.rows[0][sheet.maximum])
    if maximum is None:
        raise UserError(
            f"{copy.name} has no maximum grade. Set the assignment's grade type to Point in "
            "Moodle, download the worksheet again, and run `hostwait roster` on it."
        )
    lines = {copy.students[sheet.participant(row)]: row for row in sheet.rows}
    comma = _has_decimal_commas([[row[sheet.grade], row[sheet.maximum]] for row in sheet.rows])
    notes = [f"{lesson} goes into {copy.name}."]
    before = {student: number(row[sheet.grade]) for student, row in lines.items()}
    notes += _fill(lines, sheet.grade, grades[lesson], maximum, comma)
    changed = {who: row for who, row in lines.items() if number(row[sheet.grade]) != before[who]}
    notes += _moodle_warnings(sheet, changed)
    grid = [sheet.header.cells, *(row.cells for row in sheet.rows)]
    return _filled(copy, grid, sheet.grade, notes, [lesson])


def _moodle_warnings(sheet: moodle.Worksheet, changed: dict[str, Row]) -> list[str]:
    """What the instructor should know of the rows whose grade the upload would change."""
    locked = sheet.column({"gradecanbechanged"})
    warnings: dict[str, Callable[[Row], object]] = {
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
    return [f"  {why}: {listing(students)}." for why, students in found.items() if students]


def _graded(course: Course, wanted: str | None) -> Grades:
    grades = handed_in(course, wanted)
    if not grades:
        raise UserError("Nothing has been handed in. Run `hostwait collect` and `hostwait grade`.")
    return grades


def _holds_others(
    sheet: canvas.Gradebook, lines: dict[str, Row], rows: list[results.Row], heading: str
) -> bool:
    """Whether a column has any grade but the one that we would write there."""
    at = sheet.header.cells.index(heading)
    scale = _scale(rows, number(sheet.points_row[at]) if sheet.points_row else None)
    ours = {row.student: round(row.score * scale, 2) for row in rows if row.score is not None}
    return any(
        line[at] and line[at].upper() not in _EXCUSED and number(line[at]) != ours.get(student, -1)
        for student, line in lines.items()
    )


def _scale(rows: list[results.Row], maximum: float | None) -> float:
    return maximum / rows[0].max_score if maximum and rows and rows[0].max_score else 1.0


def _fill(
    lines: dict[str, Row], at: int, rows: list[results.Row], maximum: float | None, comma: bool
) -> list[str]:
    """Put each final score in its cell, and leave every other cell as it is. Returns notes."""
    ours = rows[0].max_score if rows else 0.0
    scale = _scale(rows, maximum)
    groups = defaultdict(list)
    filled, changes = 0, []
    for row in rows:
        line = lines.get(row.student)
        if row.status is Status.MISSING:
            continue
        if line is None:
            groups["Handed in, but not in this file"].append(row.student)
        elif line[at].upper() in _EXCUSED:
            groups[f"Left as {line[at]}"].append(row.student)
        elif row.withheld or row.score is None:
            groups[f"Not filled in ({row.withheld.rstrip('.')})"].append(row.student)
        else:
            score = _decimal(row.score * scale, comma)
            if line[at] and number(line[at]) != number(score):
                changes.append(f"{row.student} from {line[at]} to {score}")
            if row.score > ours:
                groups["Above the maximum, which Moodle would skip"].append(row.student)
            line.cells[at] = score
            filled += 1
    scaled = f", scaled from {ours:g} points to {maximum:g}" if scale != 1 else ""
    notes = [f"  Filled in {filled} of {len(lines)}{scaled}."]
    notes += [f"  {why}: {listing(students)}." for why, students in groups.items()]
    return notes + [f"  Changed: {change}." for change in changes]


def _filled(
    copy: Copy, grid: list[list[str]], first_grade: int, notes: list[str], lessons: list[str]
) -> Export:
    # Further right are comments that are uploaded too, where a leading dash is a bullet.
    safe = [
        [
            inert(cell) if column < first_grade or cell.lstrip().startswith("=") else cell
            for column, cell in enumerate(row)
        ]
        for row in grid
    ]
    notes.append(
        f"Every other cell is as in {copy.name}, imported on {copy.imported}. If grades in the "
        "LMS have changed since, import a fresh file and export again before you upload."
    )
    return Export(csv_text(safe, copy.separator), notes, lessons)


def _has_decimal_commas(grid: list[list[str]]) -> bool:
    return any(re.fullmatch(r"[\d.]+,\d\d?", cell.strip()) for row in grid for cell in row)


def _decimal(points: float, comma: bool) -> str:
    return f"{points:.2f}".replace(".", "," if comma else ".")
