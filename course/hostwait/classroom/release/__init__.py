"""Turns a lesson in source/ into the notebook that students get. Start with publish.py."""
