"""The record of what the host and the device did. Pictures, checks and audits all read it.

Times are in microseconds. They are simulated unless `Trace.simulated` is false.
Start with trace.py and log.py. Nothing in this package imports torch.
"""
