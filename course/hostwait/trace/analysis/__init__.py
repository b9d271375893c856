"""What is worked out from a finished trace: steps, savings and memory over time."""
