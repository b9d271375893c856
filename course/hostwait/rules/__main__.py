"""Prints the page docs/which-calls-wait.md."""

from hostwait.rules.page import page

print(page(), end="")
