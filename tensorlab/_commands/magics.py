"""`%tl` and `%tensorlab`."""

from collections import ChainMap
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import needs_local_scope, no_var_expand

from tensorlab._commands import splitting
from tensorlab._commands.advice import with_options
from tensorlab._commands.catalog import CELL_COMMANDS, NOTEBOOK_COMMANDS, TERMINAL_COMMANDS
from tensorlab._commands.command import overview, parse
from tensorlab._commands.values import Variables
from tensorlab._core.errors import ArgumentError, TensorlabError

_NAMES = ("tl", "tensorlab")


def load(shell: Any) -> None:
    def magic(line: str, cell: str | None = None, local_ns: Variables | None = None) -> Any:
        variables = ChainMap(dict(local_ns or {}), shell.user_ns)
        try:
            given = splitting.split(line.rstrip("; "), variables)
            result = _run(shell, given, cell, variables)
        except (TensorlabError, OSError) as error:
            # One line, and it still stops "Run All".
            raise UsageError(with_options(str(error))) from None
        if line.rstrip().endswith(";") and " #" not in line:
            return None
        if hasattr(result, "_stills"):
            _show_unless_taken(shell, result)
        return result

    magic.__doc__ = overview("%tl", NOTEBOOK_COMMANDS)
    for name in _NAMES:
        shell.register_magic_function(no_var_expand(needs_local_scope(magic)), "line_cell", name)


def _show_unless_taken(shell: Any, widget: Any) -> None:
    """IPython shows only a cell's last value, and a widget that nothing holds is of no use."""

    def show(_: object) -> None:
        shell.events.unregister("post_run_cell", show)
        if not widget._stills and not any(held is widget for held in shell.user_ns.values()):
            widget._ipython_display_()

    shell.events.register("post_run_cell", show)


def unload(shell: Any) -> None:
    for registered in shell.magics_manager.magics.values():
        for name in _NAMES:
            registered.pop(name, None)


def _run(shell: Any, given: list[str], cell: str | None, variables: Variables) -> Any:
    if cell is None:
        commands = NOTEBOOK_COMMANDS if hasattr(shell, "kernel") else TERMINAL_COMMANDS
        call = parse("%tl", commands, given, variables)
    elif given and given[0] in CELL_COMMANDS:
        call = parse("%%tl", CELL_COMMANDS, given, variables)
    else:
        raise ArgumentError("only `%%tl from_recipe NAME` takes a cell: write %tl with one percent")
    if isinstance(call, str):
        print(call)
        return None
    if cell is None:
        return call.run()
    name = call.keywords.pop("name")
    call.keywords["recipe"] = cell
    shell.user_ns[name] = model = call.run()
    return model
