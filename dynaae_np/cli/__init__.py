"""The `dynaae` command. Matplotlib, Gymnasium and ONNX are imported only where they are used."""

import logging
import sys
from argparse import Namespace
from collections.abc import Sequence

from dynaae_np.cli.advice import format_advice
from dynaae_np.cli.commands import ExitCode
from dynaae_np.cli.parser import build_parser
from dynaae_np.report import replace_unprintable


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments`, or in `sys.argv`, and return its exit status."""
    logger = logging.getLogger("dynaae_np")  # it reports the role of each column of a table
    logger.setLevel(logging.INFO)
    logger.handlers = [logging.StreamHandler(sys.stdout)]
    options = Namespace(command=None)
    try:
        build_parser().parse_args(arguments, options)
        return options.run(options)
    except (ValueError, OSError, FloatingPointError, MemoryError, ImportError) as error:
        message = format_advice(" ".join(str(error).split()), options.command)
        print(f"dynaae: error: {replace_unprintable(message)}", file=sys.stderr)
        return ExitCode.INVALID_INPUT
    except KeyboardInterrupt:
        print("dynaae: interrupted", file=sys.stderr)
        return ExitCode.INTERRUPTED
