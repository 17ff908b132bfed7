"""Inspect, quantize and dump circle and TFLite models in Jupyter."""

import typing as _typing

from tensorlab._api.accessor import unpack  # also registers `.tl`
from tensorlab._api.compare import compare
from tensorlab._api.data import images, stream
from tensorlab._api.diagnose import diagnose
from tensorlab._api.evaluate import evaluate
from tensorlab._api.filler import TensorFiller
from tensorlab._api.info import TensorInfo
from tensorlab._api.model import Model
from tensorlab._api.opening import from_recipe, open, read_dump
from tensorlab._api.plan import Plan, read_plan
from tensorlab._api.sample import sample, sample_data
from tensorlab._api.survey import survey
from tensorlab._api.tables import write_table
from tensorlab._api.trace import Trace
from tensorlab._core.errors import (
    ArgumentError,
    ArgumentTypeError,
    FileError,
    FormatError,
    MissingExtraError,
    MissingFileError,
    RunError,
    TensorKeyError,
    TensorlabError,
    TensorlabWarning,
    UnsupportedError,
)
from tensorlab._core.quantization import Quantization
from tensorlab._core.schemes import Scheme

if _typing.TYPE_CHECKING:
    from tensorlab._widgets.inspector import Inspector

__all__ = [
    "ArgumentError",
    "ArgumentTypeError",
    "FileError",
    "FormatError",
    "Inspector",
    "MissingExtraError",
    "MissingFileError",
    "Model",
    "Plan",
    "Quantization",
    "RunError",
    "Scheme",
    "TensorFiller",
    "TensorInfo",
    "TensorKeyError",
    "TensorlabError",
    "TensorlabWarning",
    "Trace",
    "UnsupportedError",
    "compare",
    "diagnose",
    "evaluate",
    "from_recipe",
    "images",
    "open",
    "read_dump",
    "read_plan",
    "sample",
    "sample_data",
    "stream",
    "survey",
    "unpack",
    "write_table",
]


if not _typing.TYPE_CHECKING:  # or type checkers would accept any name

    def __getattr__(name: str) -> object:
        """`Inspector` needs ipywidgets, which is too slow to import for those who never use it."""
        if name == "Inspector":
            from tensorlab._widgets.inspector import Inspector

            return Inspector
        raise AttributeError(f"module 'tensorlab' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


def load_ipython_extension(shell: object) -> None:
    """`%load_ext tensorlab` adds the magics `%tl` and `%tensorlab`."""
    from tensorlab._commands import magics

    magics.load(shell)


def unload_ipython_extension(shell: object) -> None:
    """`%unload_ext tensorlab` takes them away again."""
    from tensorlab._commands import magics

    magics.unload(shell)
