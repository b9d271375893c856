"""Simulated ranks and their collectives. Start with ranks.py."""
