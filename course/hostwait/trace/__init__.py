"""Records what the host (CPU) and the device (GPU) did. Pictures, checks and audits read this.

Times are in microseconds. They are simulated unless `Trace.simulated` is false.
Start with trace.py and log.py. Nothing in this package imports torch.
"""
