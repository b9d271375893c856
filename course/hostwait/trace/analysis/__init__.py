"""Analyses of a finished trace: its steps, savings and memory over time. Start with steps.py."""
