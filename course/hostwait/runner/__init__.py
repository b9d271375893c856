"""Runs a learner's notebook against a lesson's tests. Start reading at grader/run.py.

grader/ starts processes that run worker/ inside sandbox/. Imports neither nbgrader nor torch.
"""
