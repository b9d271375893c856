"""Generates questions for exams and for practice drills. Start at question.py, then kinds/."""
