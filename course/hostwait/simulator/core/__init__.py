"""The simulated machine, its memory and its tensors. Start with machine.py."""
