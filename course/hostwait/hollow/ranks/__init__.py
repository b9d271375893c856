"""Runs the ranks of a distributed job side by side, and compares their collective calls."""
