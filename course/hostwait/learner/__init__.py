"""The learner's side: their copy of the course, JupyterLab, and their progress."""


def show_progress() -> None:
    """Check the course in the working folder, and display the result. The start page calls this."""
    from hostwait.learner import progress_table

    progress_table.show()
