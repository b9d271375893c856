"""The classes that nbgrader's commands and Formgrader call. Start with formgrader.py."""
