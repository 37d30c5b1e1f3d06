"""What the commands share in talking to the terminal."""

import shlex
import sys
from functools import cache
from typing import Any

import typer


@cache
def announce_compiling() -> None:
    """Say so, once, if Numba starts to compile."""
    from numba.core import event

    class Announcer(event.Listener):
        said = False

        def on_start(self, _: Any) -> None:
            if not self.said:
                self.said = True
                typer.echo("Compiling the inner loops. This happens once; later runs start at once.", err=True)

        def on_end(self, _: Any) -> None:
            pass

    event.register("numba:compile", Announcer())


def command_line() -> str:
    """The command that is running, as one would type it again."""
    return shlex.join(["nncontrol", *sys.argv[1:]])


def show(*tables: Any) -> None:
    """Print tables. In a pipe they keep their full width."""
    from rich.console import Console

    console = Console()
    (console if console.is_terminal else Console(width=160)).print(*tables)
