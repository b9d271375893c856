"""Imports a class list, Canvas gradebook or Moodle worksheet. Start reading at importer.py."""
