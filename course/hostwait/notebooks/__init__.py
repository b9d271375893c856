"""Reads and repairs notebooks without running them. Start with lesson.py, then submission.py."""
