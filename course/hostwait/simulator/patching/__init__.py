"""Puts the simulator's replacements into torch, and takes them out. Start with patches.py."""
