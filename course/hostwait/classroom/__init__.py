"""The instructor's tools, built on nbgrader. Start with course.py, then grading/autograde.py."""

import sys

# Import jsonschema without the optional rfc3987_syntax package. Building its IRI grammar takes a
# third of a command's start-up time, and no schema of nbformat or nbgrader uses an IRI.
if not {"jsonschema", "rfc3987_syntax"} & sys.modules.keys():
    sys.modules["rfc3987_syntax"] = None  # type: ignore[assignment]
    try:
        import jsonschema  # noqa: F401
    finally:
        del sys.modules["rfc3987_syntax"]
