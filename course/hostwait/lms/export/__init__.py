"""Exports grades, feedback and the class report. Start at csv_export.py, then read upload.py."""
