"""Write docs/reference.md from the public signatures and docstrings.

Run it as `python scripts/make_reference.py`. A test fails while the page is out of date.
"""

import ast
import inspect
import re
import textwrap
from itertools import pairwise
from pathlib import Path

import xarray as xr

import tensorlab as tl
from tensorlab._formats.dumps.write.writer import DumpReport
from tensorlab._runtime.images import Images
from tensorlab._runtime.streams import Stream
from tensorlab._widgets.inspector import TensorViewer

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"

INTRODUCTION = """\
# Reference

Every public name, with its signature and docstring. `python scripts/make_reference.py` writes this
page, so edit the docstrings and not the page. The examples assume `import numpy as np`,
`import xarray as xr` and `import tensorlab as tl`.

| In a signature | Means |
|---|---|
| `KeyLike` | A tensor's name, its index in subgraph 0, or `(subgraph, index)` |
| `Array` | A NumPy array |
| `Dims` | A tuple of axis names |
| `PathLike` | A path, as text or as a `pathlib.Path` |
| `Source`, `DumpSource` | A path, bytes, or a stream to read |
| `Destination` | A path, or a stream to write |
| `Layout` | Names for the axes, such as `"NCHW"`: see [Tensors](tensors.md#layouts) |
| `Schemes` | A [scheme](quantizing.md#schemes), a list of them, or None for the usual ones |
| `Overrides` | A dict from keys, globs and operator types to schemes, or ONE's config file |
| `MetricLike` | `"sqnr"`, `"kl"`, or a function of the reference output and the output |
| `FillerLike` | A `TensorFiller`, a dict of changes to the default one, or `"explicit"` |"""

# Users get these from other calls, so their constructors are private.
RETURNED = (Images, Stream, DumpReport, TensorViewer)
NOT_CONSTRUCTED = (tl.Model, tl.Plan, tl.Trace, xr.DataArray.tl, *RETURNED)
OPERATORS = ("__getitem__", "__iter__", "__contains__")
WIDTH = 100


def source_of(thing):
    return ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]


def code(text):
    return f"```py\n{text}\n```"


def prose(docstring):
    """A docstring as Markdown, with its examples fenced."""
    paragraphs = inspect.cleandoc(docstring or "").split("\n\n")
    shown = (p.replace("<BLANKLINE>", "") for p in paragraphs if p)
    return [f"```pycon\n{p}\n```" if p.startswith(">>>") else p for p in shown]


def signature(name, function, returns=True):
    """The signature as the source spells it, which is the same in every version of Python."""
    node = source_of(function)
    arguments, result = node.args, ast.unparse(node.returns).strip("'")

    def spell(argument, default=None):
        hint = ast.unparse(argument.annotation).strip("'")
        return f"{argument.arg}: {hint}" + (f" = {ast.unparse(default)}" if default else "")

    positional = [a for a in arguments.args if a.arg not in ("self", "cls")]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    parts = list(map(spell, positional, defaults))
    if arguments.vararg or arguments.kwonlyargs:
        parts.append("*" + (spell(arguments.vararg) if arguments.vararg else ""))
    parts += map(spell, arguments.kwonlyargs, arguments.kw_defaults)
    if arguments.kwarg:
        parts.append("**" + spell(arguments.kwarg))
    end = f") -> {result}" if returns else ")"
    line = f"{name}({', '.join(parts)}{end}"
    return (
        line if len(line) <= WIDTH else "\n".join([f"{name}(", *(f"    {p}," for p in parts), end])
    )


def entry(name, member):
    if isinstance(member, property):
        heading = f"{name}: {ast.unparse(source_of(member.fget).returns)}"
    else:
        member = getattr(member, "__func__", member)
        heading = signature(name, member)
    return [f"### `{name}`", code(heading), *prose(member.__doc__)]


def fields(cls):
    """A table of the attributes that the class declares, with the docstrings under them."""
    rows = []
    for node, below in pairwise([*source_of(cls).body, None]):
        if isinstance(node, ast.AnnAssign) and not node.target.id.startswith("_"):
            meaning = " ".join(below.value.value.split()) if isinstance(below, ast.Expr) else ""
            hint = ast.unparse(node.annotation).replace("|", r"\|")
            rows.append(f"| `{node.target.id}` | `{hint}` | {meaning} |")
    return ["\n".join(["| Attribute | Type | Notes |", "|---|---|---|", *rows])] if rows else []


def class_section(title, prefix, cls):
    blocks = [f"## {title}"]
    if cls not in NOT_CONSTRUCTED:
        blocks.append(code(signature(f"tl.{title}", cls.__init__, returns=False)))
    blocks += prose(cls.__doc__) + fields(cls)
    for owner in cls.__mro__:
        for name, member in vars(owner).items():
            is_public = not name.startswith("_") or (name in OPERATORS and member.__doc__)
            is_call = isinstance(member, property | classmethod) or inspect.isfunction(member)
            if owner.__module__.startswith("tensorlab") and is_public and is_call:
                blocks += entry(f"{prefix}.{name}", member)
    return blocks


def error_row(error):
    bases = ", ".join(f"`{base.__name__}`" for base in error.__bases__)
    return f"| `tl.{error.__name__}` | {bases} | {prose(error.__doc__)[0]} |"


def reference():
    public = {name: getattr(tl, name) for name in tl.__all__}
    classes = [value for value in public.values() if inspect.isclass(value)]
    errors = [cls for cls in classes if issubclass(cls, Exception)]
    blocks = ["## Functions"]
    for name, value in public.items():
        if inspect.isfunction(value):
            blocks += entry(f"tl.{name}", value)
    blocks += class_section("Model", "Model", tl.Model)
    blocks += class_section("The .tl accessor", "DataArray.tl", xr.DataArray.tl)
    for cls in (*classes, *RETURNED):
        if cls not in (tl.Model, *errors):
            blocks += class_section(cls.__name__, cls.__name__, cls)
    errors.sort(key=lambda error: not error.__name__.startswith("Tensorlab"))
    rows = ["| Class | Derives from | Meaning |", "|---|---|---|", *map(error_row, errors)]
    blocks += ["## Errors and warnings", "\n".join(rows)]
    titles = [block[3:] for block in blocks if block.startswith("## ")]
    links = (f"- [{t}](#{re.sub('[^a-z ]', '', t.lower()).replace(' ', '-')})" for t in titles)
    return "\n\n".join([INTRODUCTION, "\n".join(links), *blocks]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), "utf-8")
