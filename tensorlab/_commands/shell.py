"""The `tensorlab` program."""

import io
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import TextIO

from tensorlab._api.model import Model
from tensorlab._commands.advice import with_options
from tensorlab._commands.catalog import SHELL_COMMANDS
from tensorlab._commands.command import UsageError, parse
from tensorlab._core.errors import TensorlabError

_FAILED, _MISUSED, _INTERRUPTED, _PIPE_CLOSED = 1, 2, 130, 141


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    sys.stdout, sys.stderr = map(_forgiving, (sys.stdout, sys.stderr))
    try:
        code = _run(sys.argv[1:] if arguments is None else arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # as in `| head`; Python would flush, and fail, again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except (TensorlabError, OSError) as error:
        print(f"tensorlab: {with_options(str(error))}", file=sys.stderr)
        return _MISUSED if isinstance(error, UsageError) else _FAILED
    except KeyboardInterrupt:
        print("tensorlab: interrupted", file=sys.stderr)
        return _INTERRUPTED
    return code


def _run(words: Sequence[str]) -> int:
    if list(words) == ["--version"]:
        print(f"tensorlab {version('tensorlab')}")
        return 0
    call = parse("tensorlab", SHELL_COMMANDS, words, {})
    if isinstance(call, str):
        print(call)
        return 0
    result = call.run()
    if result is not None and (call.output is None or call.command.describe_saved):
        print(call.command.describe(result).rstrip("\n"))
    if isinstance(result, Model) and call.command.save and call.output is None:
        print("warning: the new model was not saved: add -o PATH", file=sys.stderr)
    return _FAILED if call.command.failed(result) else 0


def _forgiving(stream: TextIO | None) -> TextIO:
    """A closed stream takes everything. An open one escapes what its encoding lacks."""
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")
    return stream or io.StringIO()
