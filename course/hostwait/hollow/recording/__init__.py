"""Turns the C library's events into a trace. Start with machine.py."""
