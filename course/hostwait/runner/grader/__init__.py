"""Starts and monitors workers, and validates all of their replies. Start reading at run.py."""
