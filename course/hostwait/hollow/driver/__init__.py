"""Builds and loads the C library that takes the place of NVIDIA's. Start with startup.py."""
