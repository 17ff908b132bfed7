"""What a command is, and how words become a call to one."""

import argparse
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from tensorlab._commands import printing, values
from tensorlab._commands.advice import with_options
from tensorlab._commands.values import Converter, Variables
from tensorlab._core.errors import ArgumentError, MissingFileError, collecting_warnings, suggest


class UsageError(ArgumentError):
    """The words do not spell a command."""


class Argument:
    """A positional argument or an option. `settings` are those of argparse's `add_argument`."""

    def __init__(
        self,
        flags: str,
        help: str,
        convert: Converter = values.text,
        modifiers: Sequence["Argument"] = (),
        modify: Callable[..., Any] | None = None,
        **settings: Any,
    ) -> None:
        """`modifiers` are options that `modify` applies to this one's value, by keyword."""
        self.modifiers, self.modify = modifiers, modify
        self.flags = flags.split()
        self.convert = convert
        self.settings = {"help": help, **settings}

    @property
    def keyword(self) -> str:
        return self.flags[-1].lstrip("-").replace("-", "_")

    def value(self, given: object, variables: Variables) -> Any:
        if isinstance(given, list):
            return [self.convert(word, variables) for word in given]
        return self.convert(given, variables) if isinstance(given, str) else given


@dataclass(frozen=True)
class Command:
    """`run` gets each argument that was given by keyword, so its own defaults stay in force."""

    name: str
    summary: str
    example: str
    run: Callable[..., Any]
    arguments: Sequence[Argument]
    save: Callable[[Any, Path], object] | None = None
    """Writes the result to `--output`. Without it, `run` gets that argument itself."""
    describe: Callable[[Any], str] = printing.anything
    """The result as text, for a terminal."""
    describe_saved: bool = False
    """Whether that text is worth printing even when the result went to a file."""
    failed: Callable[[Any], bool] = lambda result: False
    """Whether a shell should see a failure."""


class Call(NamedTuple):
    command: Command
    keywords: dict[str, Any]

    @property
    def output(self) -> Path | None:
        return self.keywords.get("output")

    def run(self) -> Any:
        """Do the work and write its file. Warnings and the file's name go to the user."""
        output = self.output
        with collecting_warnings() as warnings:  # there is no line of user code to point at
            result = self._run_and_save()
        for warning in warnings:
            print(f"warning: {with_options(warning)}", file=sys.stderr)
        if output:
            size = f" ({output.stat().st_size:,} bytes)" if output.is_file() else ""
            print(f"Wrote {output}{size}")
        return result

    def _run_and_save(self) -> Any:
        command, output = self.command, self.output
        if command.save is None or output is None:
            return command.run(**self.keywords)
        if not output.parent.is_dir():  # found out before the work, not after it
            raise MissingFileError(f"cannot write {output}: there is no folder {output.parent}")
        result = command.run(**{k: v for k, v in self.keywords.items() if k != "output"})
        command.save(result, output)
        return result


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see `{self.prog} --help`")


def parse(
    program: str, commands: Mapping[str, Command], words: Sequence[str], variables: Variables
) -> Call | str:
    """The call that the words spell, or the help that they ask for."""
    if words and words[0] in ("help", "-h", "--help"):
        words = [words[1], "--help"] if len(words) > 1 else []
    if not words:
        return overview(program, commands)
    command, rest = _choose(program, commands, words, variables)
    parser = _parser(program, command)
    if {"-h", "--help"} & set(rest):
        return parser.format_help().rstrip()
    given = vars(parser.parse_intermixed_args(rest))
    return Call(command, _keywords(command.arguments, given, variables))


def _keywords(
    arguments: Sequence[Argument], given: Mapping[str, object], variables: Variables
) -> dict[str, Any]:
    keywords = {}
    for argument in arguments:
        name, modifiers = argument.keyword, _keywords(argument.modifiers, given, variables)
        if given[name] is not None:
            value = argument.value(given[name], variables)
            keywords[name] = argument.modify(value, **modifiers) if argument.modify else value
        elif modifiers:
            raise UsageError(f"--{next(iter(modifiers))} goes with {argument.flags[-1]}")
    return keywords


def overview(program: str, commands: Mapping[str, Command]) -> str:
    lines = [f"  {command.name:<13}{command.summary}" for command in commands.values()]
    closing = f"`{program} MODEL` is short for show. `{program} COMMAND --help` says more."
    return "\n".join([f"usage: {program} COMMAND ...", "", *lines, "", closing])


def _choose(
    program: str, commands: Mapping[str, Command], words: Sequence[str], variables: Variables
) -> tuple[Command, Sequence[str]]:
    first = words[0]
    if first in commands:
        return commands[first], words[1:]
    if first.startswith("-"):
        raise UsageError(f"a command or a model comes first, not {first}; see `{program} help`")
    if first.isidentifier() and first not in variables and not Path(first).exists():
        kinds = "command, variable or file" if variables else "command or file"
        hint = suggest(first, commands) or suggest(first, variables) or f" See `{program} help`."
        raise UsageError(f"{first!r} is not a {kinds}.{hint}")
    return commands["show"], words


def _parser(program: str, command: Command) -> _Parser:
    parser = _Parser(
        prog=f"{program} {command.name}",
        description=command.summary,
        epilog=f"example: {program} {command.name} {command.example}",
        add_help=False,
        allow_abbrev=False,  # or each new option would break somebody's script
    )
    for argument in command.arguments:
        for each in (argument, *argument.modifiers):
            parser.add_argument(*each.flags, **each.settings)
    return parser
