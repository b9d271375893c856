"""Grades submissions, stores the results, and works out each student's score."""
