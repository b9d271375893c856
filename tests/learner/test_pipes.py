"""Tests commands whose output goes to a Windows pipe, which can only encode cp1252."""

import click
from click.testing import CliRunner

from hostwait.cli import main


def test_no_command_crashes_on_a_name_that_its_pipe_cannot_encode(monkeypatch):
    def say():
        print("Łukasz →")
        click.echo("Łukasz →", err=True)

    monkeypatch.setitem(main.commands, "say", click.Command("say", callback=say))
    result = CliRunner(charset="cp1252").invoke(main, ["say"], catch_exceptions=False)
    assert result.stdout == result.stderr == "\\u0141ukasz \\u2192\n"
