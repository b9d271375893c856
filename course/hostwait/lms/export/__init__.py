"""Writes what leaves the course: grades, feedback for the LMS, and the class report."""
