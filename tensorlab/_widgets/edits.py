"""The calls that make a new version of the working copy, each with its Python. No state here."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import xarray as xr

from tensorlab._api.model import Model
from tensorlab._arrays.convert import to_data
from tensorlab._core.errors import UnsupportedError, collecting_warnings
from tensorlab._core.graph import Change, Graph, Key
from tensorlab._core.keys import shortest_key
from tensorlab._core.schemes import Scheme
from tensorlab._formats.constants import fault_of, quantization_of
from tensorlab._passes.constants import Constant
from tensorlab._passes.replacing import biases_of, stored_form
from tensorlab._widgets.code import Code, call
from tensorlab._widgets.history import Version
from tensorlab._widgets.previews import SchemeTrial, Trial
from tensorlab._widgets.sample_source import SampleSource

Origin = tuple[Version, Key]
"""Where a constant's values are taken from."""


class Edit(NamedTuple):
    model: Model
    expression: str
    needs: tuple[Version, ...]
    """Those that the expression names. It derives from the first."""
    changes: tuple[Change, ...] = ()

    @classmethod
    def of(cls, version: Version) -> "Edit":
        return cls(version.model, version.variable, (version,))

    def replace(self, values: Mapping[Key, "NewValues"]) -> "Edit":
        if not values:
            return self
        model = self.model.replace({key: new.array for key, new in values.items()})
        texts = {shortest_key(self.model._graph, key): new.code for key, new in values.items()}
        needs = (*self.needs, *dict.fromkeys(new.version for new in values.values()))
        expression = call(f"{self.expression}.replace", texts)
        return Edit(model, expression, needs, (*self.changes, *model._changes))

    def quantize(self, scheme: str | None, data: SampleSource | None, **options: Any) -> "Edit":
        model = self.model.quantize(scheme, **options, data=data and data.given)
        expression = call(f"{self.expression}.quantize", scheme, **options, data=data and data.code)
        chosen = options.get("overrides")
        changes = (row for row in model._changes if not chosen or row[:2] in chosen)
        return Edit(model, expression, self.needs, (*self.changes, *changes))

    def noting(self, key: Key, action: str, reason: str) -> "Edit":
        change = Change(*key, self.model._graph.tensor(key).name, action, reason)
        return self._replace(changes=(*self.changes, change))


class NewValues(NamedTuple):
    array: xr.DataArray
    code: Code
    version: Version

    @classmethod
    def of(cls, origin: Origin, trial: Trial | None = None) -> "NewValues":
        version, key = origin
        array, code = version.model[key], str(version.item(key))
        if trial:
            array, code = trial.apply(array, code)
        return cls(array, Code(code), version)


def is_weight(const: Constant) -> bool:
    """Whether a scheme for several weights applies to it, be its layer float or integer."""
    return not const.reluctance() and (not const.obstacle() or is_integer(const))


def is_integer(const: Constant) -> bool:
    """Whether an integer layer reads its codes."""
    if const.feeds_floats or not const.layers or fault_of(const.graph, const.key):
        return False
    return quantization_of(const.graph, const.key) is not None


def weights_of(graph: Graph) -> list[Key]:
    return [key for key, _ in graph.constants() if is_weight(Constant(graph, key))]


def settled(const: Constant, trial: Trial) -> tuple[Trial, str]:
    """The trial as the constant's layers can take it, and why if that is another."""
    if not isinstance(trial, SchemeTrial):
        return trial, ""
    scheme, reason = const.runnable(trial.scheme)
    return SchemeTrial(scheme, trial.clip), reason and f"{scheme}, as {reason}"


def one_tensor(current: Version, key: Key, origin: Origin, asked: Trial) -> Edit:
    trial, reason = settled(Constant(current.graph, key), asked)
    edit = Edit.of(current).replace({key: NewValues.of(origin, trial)})
    return edit.noting(key, "fell back", reason) if reason else edit


def several_weights(
    current: Version, origins: Mapping[Key, Origin], scheme: Scheme, data: SampleSource | None
) -> Edit:
    """Each layer keeps its kind of kernel: float, hybrid or integer."""
    edit, values = Edit.of(current), {}
    by_activations: dict[str | None, list[Key]] = {}
    for key, origin in origins.items():
        const = Constant(current.graph, key)
        if const.feeds_floats:
            by_activations.setdefault("dynamic" if const.is_hybrid else None, []).append(key)
            if origin[0].graph.tensor(origin[1]) is not const.tensor:
                values[key] = NewValues.of(origin)
            continue
        trial, reason = settled(const, SchemeTrial(scheme))
        try:
            new = NewValues.of(origin, trial)
            with collecting_warnings():  # `replace` will give them
                stored_form(const, to_data(new.array, borrow=True))
        except UnsupportedError as error:
            edit = edit.noting(key, "kept", str(error).rpartition(", as ")[2].partition(". ")[0])
        else:
            values[key] = new
            edit = edit.noting(key, "fell back", reason) if reason else edit
    edit = edit.replace(values)
    for activations, keys in by_activations.items():
        overrides = dict.fromkeys(keys, str(scheme))
        edit = edit.quantize(None, data, activations=activations, overrides=overrides)
    return edit


def restored(current: Version, key: Key, origin: Origin) -> Edit:
    """An integer layer cannot take floats: it gets its first codes, or the widest that it reads."""
    const, opened = Constant(current.graph, key), origin[0] if origin[0].title else current.root
    if not is_integer(const):
        return Edit.of(current).replace({key: NewValues.of(origin)})
    was_there = opened.graph.subgraphs[key[0]].has(key[1])
    first = (
        Constant(opened.graph, key) if was_there and opened.graph.tensor(key).is_constant else None
    )
    if first and is_integer(first) and (first.tensor.dtype.bits >= 8 or origin[0] is opened):
        keys = [key, *(bias for bias, _ in biases_of(first))]
        return Edit.of(current).replace({each: NewValues.of((opened, each)) for each in keys})
    trial = SchemeTrial(widest_scheme(const)) if const.affine_readers and is_weight(const) else None
    return Edit.of(current).replace({key: NewValues.of(origin, trial)})


def widest_scheme(const: Constant) -> Scheme:
    """The most bits that an integer layer reads, with scales laid out as they are now."""
    dtype, q = const.tensor.dtype, quantization_of(const.graph, const.key)
    assert q is not None
    return Scheme("int8" if dtype.bits < 8 else dtype.name, granularity=q.granularity)
