"""The ``nncontrol`` command. Each subcommand imports what it needs when it runs, so that help is quick."""

import atexit
import gc
import sys
import traceback

import typer

from nncontrol.cli.assess import assess
from nncontrol.cli.compare import compare
from nncontrol.cli.export import export
from nncontrol.cli.identify import identify
from nncontrol.cli.listing import list_everything
from nncontrol.cli.output import spell_out_what_cannot_be_printed
from nncontrol.cli.reproduce import reproduce
from nncontrol.cli.tune import tune
from nncontrol.core.errors import NNControlError

app = typer.Typer(
    help="The bench where any controller meets any plant.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("list")(list_everything)
app.command()(compare)
app.command()(assess)
app.command()(tune)
app.command()(identify)
app.command()(export)
app.command()(reproduce)


def main() -> None:
    gc.set_threshold(100_000)  # imports and compilation make many objects, and searching them takes a tenth of the time
    atexit.register(gc.freeze)  # nor need they be searched at the end
    spell_out_what_cannot_be_printed()
    try:
        app()
    except (NNControlError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2)
    except Exception:  # Python's own status is 1, by which `assess` says that the controller fails
        traceback.print_exc()
        sys.exit(2)
