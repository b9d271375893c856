"""Grades submissions (start with autograde.py) and computes each student's score (results.py)."""
