"""Reads a trace that `torch.profiler` recorded on a GPU. Start with reader.py."""
