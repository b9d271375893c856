"""Exchanges rosters, submissions and grades with an LMS (learning management system).

Read roster/, collect/ and export/ in that order. canvas.py and moodle.py hold the file formats.
"""
