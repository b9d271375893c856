"""A learner's copy of the course (start at folder.py) and their progress (start at progress.py)."""


def show_progress() -> None:
    """Check the course in the working folder, and display a table of progress in the notebook.

    Example:
        show_progress()  # In a cell of START.ipynb. It takes no arguments.
    """
    from hostwait.learner import progress_table

    progress_table.show()
