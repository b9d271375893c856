"""Reads a class list, a Canvas gradebook or a Moodle worksheet into the course."""
