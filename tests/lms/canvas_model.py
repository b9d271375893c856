"""A model of what Canvas does with an uploaded gradebook.

Written from lib/gradebook_importer.rb in instructure/canvas-lms. It has not run against Canvas.
"""

import csv
import io
import re

STUDENT_COLUMNS = ("Student", "ID", "SIS User ID", "SIS Login ID", "Section")


class Canvas:
    """`grades` holds a number or "EX" by user id and assignment id. No entry means no grade."""

    def __init__(self, logins, assignments):
        self.logins = logins  # By user id.
        self.assignments = assignments  # The title and the points, by assignment id.
        self.grades = {}

    def download(self):
        rows = [
            [*STUDENT_COLUMNS, *(f"{title} ({at})" for at, (title, _) in self.assignments.items())],
            ["    Points Possible", "", "", "", "", *(p for _, p in self.assignments.values())],
        ]
        for user, login in self.logins.items():
            grades = [self.grades.get((user, at), "") for at in self.assignments]
            rows.append([login, user, "", login, "A", *grades])
        csv.writer(text := io.StringIO()).writerows(rows)
        return text.getvalue()

    def upload(self, text):
        """Every cell of the file is applied, and an empty one removes the grade."""
        header, *rows = csv.reader(io.StringIO(text.lstrip("\ufeff")))
        assert "Student" in header[0] and "ID" in header[1], "Canvas refuses this header"
        first = header.index("Section") + 1
        columns = {at: self._assignment(header[at]) for at in range(first, len(header))}
        for row in rows:
            if not row[0].strip() or "Points Possible" in row[0]:
                continue
            assert int(row[1]) in self.logins, "Canvas would ask who this is"
            for at, assignment in columns.items():
                key, cell = (int(row[1]), assignment), row[at].strip()
                if cell:
                    self.grades[key] = "EX" if cell.upper() == "EX" else float(cell)
                else:
                    self.grades.pop(key, None)

    def _assignment(self, heading):
        """By the id after the title, and otherwise by the title."""
        numbered = re.fullmatch(r".*\((\d+)\)", heading)
        if numbered and int(numbered[1]) in self.assignments:
            return int(numbered[1])
        [found] = (at for at, (title, _) in self.assignments.items() if title == heading)
        return found
