"""The `greenroom` command."""

from greenroom.cli.commands import main

__all__ = ["main"]
