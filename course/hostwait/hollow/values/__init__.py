"""Computes the values of small device tensors on the CPU. Start with kernels.py."""
