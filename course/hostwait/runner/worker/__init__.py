"""The code that runs in the same process as a learner's cells. Start reading at process.py."""
