"""Runs torch's functions and operators on the simulated GPU. Start with function_mode.py."""
