"""The `labkit` command."""

from labkit.cli.commands import main, parser

__all__ = ["main", "parser"]
