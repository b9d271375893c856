"""Draws a trace as an SVG timeline or memory chart, or exports it. Start with display.py."""
