"""Builds the HTML feedback page that a student gets after grading. Start with page.py."""
