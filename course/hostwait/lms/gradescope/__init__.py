"""Runs a lesson as a Gradescope autograder: bundle.py builds the zip, and run.py grades."""
