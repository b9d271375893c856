"""Keeps an audited program from changing the user's files and from uploading its results.

Start with session.py. `hooks`, `guard`, `commands` and `uploads` also run in child processes
whose Python may not have hostwait, so they use only the standard library and relative imports.
"""
