"""The commands, gathered into one program."""

from typing import Annotated

import typer

import gpushift as gs
from gpushift.cli import blur, cluster, density, ranklets, segment, track
from gpushift.cli.errors import complain, explain
from gpushift.cli.machine import print_info
from gpushift.cli.options import AsJson
from gpushift.cli.signals import handle_signals, raise_interrupt

# Plain help: Rich's would take longer to import than all the rest.
app = typer.Typer(
    rich_markup_mode=None,
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


@app.callback(invoke_without_command=True)
def gpushift(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version and exit.")] = False,
) -> None:
    """Mean shift, kernel density, blur and ranklets: from a file to a picture and a table.

    \b
    Examples:
      gpushift segment scene.tif -o regions
      gpushift track clip.mp4 --box dog=120,80,60,40 -o tracks
      gpushift density sightings.csv --columns x,y -o map
    """
    if version or context.invoked_subcommand is None:
        print(f"gpushift {gs.__version__}" if version else context.get_help())
        raise typer.Exit


def info(
    as_json: AsJson = False,
    warm: Annotated[bool, typer.Option("--warm", help="First compile the usual kernels.")] = False,
) -> None:
    """Show the libraries and devices that gpushift finds.

    \b
    Example:
      gpushift info --json
    """
    print_info(as_json=as_json, warm=warm)


for command in (
    segment.segment,
    track.track,
    density.density,
    cluster.cluster,
    blur.blur,
    ranklets.ranklets,
    info,
):
    app.command()(command)


def run(arguments: list[str]) -> int:
    """Run one command line, and return the exit status."""
    try:
        with handle_signals(raise_interrupt):  # Unfinished outputs are then removed.
            return typer.main.get_command(app).main(arguments, "gpushift", standalone_mode=False) or 0
    except Exception as error:
        if not hasattr(error, "format_message"):  # Typer exports no common class for its usage errors.
            complain(explain(error))
            return 1
        context = getattr(error, "ctx", None)
        message = " ".join(error.format_message().split())
        complain(f"{message} (see {context.command_path if context else 'gpushift'} --help)")
        return 2
