"""Finds the student on the roster whom a folder of submitted/ belongs to.

A hub names folders after its own user names, which may differ from the roster's ids in case, or be
another id that the roster gave. The work and its marks stay under the folder's name, as nbgrader's
exchange and Formgrader need. Only what leaves the course uses the roster's id.
"""

from collections import defaultdict

from nbgrader.api import Gradebook, Student

from hostwait.classroom.course import Course
from hostwait.classroom.lms_store import LmsStore


def roster_ids(course: Course, gradebook: Gradebook) -> dict[str, str]:
    """The roster's id for each other name of a student, as in `{"qx7rt2": "QX7RT2"}`."""
    query = gradebook.db.query(Student.id, Student.email, Student.first_name, Student.last_name)
    details = {student: rest for student, *rest in query}
    folders = course.submitters()
    # Grading adds a student with no details for every folder that it does not know.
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
