"""The wording of each kind of failed check."""
