"""Builds the message for each kind of failed check, one module per kind. Start with limits.py."""
