"""Builds notebooks that include the checker, to run on Colab or Kaggle. Start at notebook.py."""

from hostwait.standalone.notebook import convert, write

__all__ = ["convert", "write"]
