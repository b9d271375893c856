"""A trace as a picture. Start with display.py."""
