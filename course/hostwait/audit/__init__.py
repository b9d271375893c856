"""The audit: finds where the host (CPU) waits for the device (GPU) in a program or a trace.

Start with script.py, which runs a program, or with profiler/, which reads a profiler's trace.
"""
