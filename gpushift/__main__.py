"""The `gpushift` command."""

import gc
import sys
from importlib.util import find_spec
from io import TextIOWrapper

from gpushift.cli.errors import complain, describe_install


def main() -> None:
    # Imports make half a million lasting objects, which the collector would scan again and again.
    gc.set_threshold(100_000)
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may not fit the terminal's encoding.
    status = _run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)


def _run(arguments: list[str]) -> int:
    if find_spec("typer"):
        from gpushift.cli.app import run

        return run(arguments)
    if arguments[:1] == ["info"] and set(arguments[1:]) <= {"--json", "--warm"}:
        from gpushift.cli.machine import print_info

        print_info(as_json="--json" in arguments, warm="--warm" in arguments)
        return 0
    complain(f"only `gpushift info` works without the cli extra: {describe_install('cli')}")
    return 1


if __name__ == "__main__":
    main()
