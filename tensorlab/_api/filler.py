"""`TensorFiller`: which constants get random values, and which keep their own."""

from collections.abc import Iterator, Mapping

import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from tensorlab._api.model import Model
from tensorlab._arrays.convert import to_data
from tensorlab._core.dtypes import Array
from tensorlab._core.errors import (
    ArgumentError,
    ArgumentTypeError,
    TensorKeyError,
    UnsupportedError,
    check_choice,
)
from tensorlab._core.graph import Graph, Key
from tensorlab._core.keys import KeyLike, mention, resolve
from tensorlab._formats import constants
from tensorlab._formats.recipes.choices import (
    FillerChoice,
    checked_values,
    default_choice,
    obstacle,
)
from tensorlab._numerics.alignment import in_order_of
from tensorlab._ops.inference import dims_of

_KINDS = ("generated", "explicit")


class TensorFiller(Mapping[KeyLike, str]):
    """For each constant of a model, whether its values are `"generated"` or stay `"explicit"`.

    Weights, biases and other learned values are generated. Shapes, axes, permutations, paddings,
    epsilons, masks and whatever else decides behaviour stay explicit. `default="explicit"` keeps
    everything. Assign either word to a key, or the stored values that the tensor should have, and
    pass the filler to `Model.to_recipe` or `Model.refill`.

    >>> filler = tl.TensorFiller(tl.sample())
    >>> filler["conv/weight"], filler["flat/shape"]
    ('generated', 'explicit')
    >>> filler["conv/weight"] = "explicit"
    >>> filler["flat/shape"] = [-1, 1024]
    >>> filler.explicit_values("flat/shape").tolist()
    [-1, 1024]
    """

    def __init__(self, model: Model, *, default: str | None = None) -> None:
        if not isinstance(model, Model):
            raise ArgumentTypeError(
                f"a TensorFiller is made for a Model, not {type(model).__name__}"
            )
        if default is not None:
            check_choice("default", default, ["explicit"])
        self._graph = graph = model._graph
        self._choices = {
            key: FillerChoice(False, "chosen") if default else default_choice(graph, key)
            for key, _ in graph.constants()
        }

    def __getitem__(self, key: KeyLike) -> str:
        return "generated" if self._choices[self._constant(key)].generated else "explicit"

    def __setitem__(self, key: KeyLike, choice: str | ArrayLike) -> None:
        key = self._constant(key)
        if not isinstance(choice, str):
            values = self._lined_up(key, choice) if isinstance(choice, xr.DataArray) else choice
            self._choices[key] = FillerChoice(
                False, "given", checked_values(self._graph, key, values)
            )
            return
        generated = check_choice("filler", choice, _KINDS) == "generated"
        if generated and (reason := obstacle(self._graph.tensor(key))):
            raise UnsupportedError(f"{mention(self._graph, key)} must stay explicit: {reason}")
        self._choices[key] = FillerChoice(generated, "chosen")

    def __iter__(self) -> Iterator[Key]:
        return iter(self._choices)

    def __len__(self) -> int:
        return len(self._choices)

    def __repr__(self) -> str:
        generated = sum(choice.generated for choice in self._choices.values())
        counts = f"{generated} generated, {len(self) - generated} explicit"
        return f"<TensorFiller for {self._graph.name}: {counts}>"

    def explicit_values(self, key: KeyLike) -> Array | None:
        """The stored values that a tensor keeps, integer or float; None if they are generated.

        >>> print(tl.TensorFiller(tl.sample()).explicit_values("conv/bias"))
        None
        """
        key = self._constant(key)
        choice, tensor = self._choices[key], self._graph.tensor(key)
        if choice.values is not None:
            return choice.values.reshape(-1 if tensor.sparsity else tensor.shape).copy()
        return None if choice.generated else constants.load(self._graph, key).stored().copy()

    @property
    def table(self) -> pd.DataFrame:
        """A row for each constant: `subgraph id name dtype filler reason`.

        >>> tl.TensorFiller(tl.sample()).table.query("filler == 'explicit'").reason.tolist()
        ['a parameter of RESHAPE']
        """
        rows = [
            (*key, tensor.name, tensor.dtype.name, self[key], self._choices[key].reason)
            for key, tensor in self._graph.constants()
        ]
        return pd.DataFrame(rows, columns=["subgraph", "id", "name", "dtype", "filler", "reason"])

    def _lined_up(self, key: Key, array: xr.DataArray) -> Array:
        """What the tensor must store to mean what `array` means."""
        graph = self._graph
        data = in_order_of(to_data(array, borrow=True), dims_of(graph, key))
        if data.quantization is None or data.quantization == constants.quantization_of(graph, key):
            return data.stored()
        if graph.tensor(key).dtype.kind == "float":
            return data.real()
        raise ArgumentError(
            f"{mention(graph, key)} has other scales than these codes: change it with replace first"
        )

    def _constant(self, key: KeyLike) -> Key:
        if (found := resolve(self._graph, key)) not in self._choices:
            raise TensorKeyError(f"{mention(self._graph, found)} is no constant, so has no filler")
        return found


FillerLike = TensorFiller | Mapping[KeyLike, str | ArrayLike] | str | None


def choices_for(model: Model, filler: FillerLike) -> Mapping[Key, FillerChoice]:
    """What any form of the `filler` argument says about each of the model's constants."""
    if isinstance(filler, TensorFiller):
        if _constants(filler._graph) != _constants(model._graph):
            raise ArgumentError(
                f"this TensorFiller was made for other constants than those of {model._graph.name}:"
                " make one with tl.TensorFiller(model)"
            )
        return filler._choices
    if filler is None or isinstance(filler, str):
        default = None if filler is None else check_choice("filler", filler, ["explicit"])
        return TensorFiller(model, default=default)._choices
    if not isinstance(filler, Mapping):
        kind = type(filler).__name__
        raise ArgumentTypeError(f'filler is a TensorFiller, a dict or "explicit", not {kind}')
    changed = TensorFiller(model)
    for key, choice in filler.items():
        changed[key] = choice
    return changed._choices


def _constants(graph: Graph) -> list[tuple[object, ...]]:
    return [(key, t.name, t.dtype, t.shape, t.nbytes) for key, t in graph.constants()]
