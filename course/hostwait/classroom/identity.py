"""Matches each folder in submitted/ to a student on the roster.

JupyterHub names folders after its user names. A user name may differ from the roster id in upper or
lower case, or be another id from the roster. Work and marks stay under the folder's name, because
nbgrader's exchange and Formgrader need that. Only exported results use the roster id.
"""

from collections import defaultdict

from nbgrader.api import Gradebook, Student

from hostwait.classroom.course import Course
from hostwait.classroom.lms_store import LmsStore


def roster_ids(course: Course, gradebook: Gradebook) -> dict[str, str]:
    """Map each folder name that is not a roster id to that id, as in `{"qx7rt2": "QX7RT2"}`."""
    query = gradebook.db.query(Student.id, Student.email, Student.first_name, Student.last_name)
    details = {student: rest for student, *rest in query}
    folders = course.submitters()
    # Grading adds a student with no name or email for each unknown folder. Those are not enrolled.
    enrolled = {student for student in details if any(details[student]) or student not in folders}
    if folders <= enrolled:
        return {}
    store = LmsStore.read(course)
    enrolled |= store.sources.keys() & details.keys()
    owners = defaultdict(set)
    for student in enrolled:
        for name in filter(None, (student, details[student][0])):
            owners[name.casefold()].add(student)
    for alias, student in store.aliases.items():
        if student in enrolled:
            owners[alias].add(student)
    found = {folder: owners[folder.casefold()] for folder in folders - enrolled}
    return {folder: students.pop() for folder, students in found.items() if len(students) == 1}
