"""Finds and explains races between streams, and with the host. Start with finder.py."""
