"""Quantizing a model and replacing its weights."""

from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any, Self

import pandas as pd
import xarray as xr

from tensorlab._api.model.base import ModelBase
from tensorlab._api.plan import Plan
from tensorlab._arrays.convert import to_data
from tensorlab._core import keys
from tensorlab._core.dtypes import Array
from tensorlab._core.errors import ArgumentError, ArgumentTypeError, warn
from tensorlab._core.graph import Change
from tensorlab._core.schemes import Scheme, choose_target
from tensorlab._passes.overrides import Overrides


class Quantizing(ModelBase):
    def quantize(
        self,
        scheme: str | Scheme | Plan | None = None,
        *,
        activations: str | None = None,
        data: Any = None,
        ranges: pd.DataFrame | None = None,
        overrides: Overrides | None = None,
        input_type: str | None = None,
        output_type: str | None = None,
        target: str | None = None,
        calibration: str | None = None,
        executor: Executor | None = None,
    ) -> Self:
        """A model whose weights have `scheme`. Its `changes` say what was done, and why.

        `activations` is None for weights only, `"dynamic"` for hybrid kernels, or a type for a
        full-integer model, which needs `data` or `ranges` and takes `input_type`, `output_type`
        and a `calibration` method. `target` is `"one"` or `"litert"`, by default the format's.

        `overrides` maps keys, globs and operator types to other schemes, or to None to leave
        weights as they are. A key beats a glob, and a glob an operator type. With overrides and
        no `scheme`, only what they match is quantized.

        `scheme` can also be a `Plan`, which brings its own activations and target. The method
        `gptq`, in a scheme, an override or a plan, needs `data`.

        >>> m = tl.sample().quantize("int4/block32", overrides={"logits/*": "int8"})
        >>> m["hidden/weight"].tl.quantization, m["logits/weight"].tl.quantization
        (Quantization(block32, 2048 scales), Quantization(channel, axis=0, 10 scales))
        >>> m.changes.set_index("name").action["conv/weight"]
        'fell back'
        """
        from tensorlab._formats.qconfig import is_config
        from tensorlab._optimize.compensated import asks_for_gptq, quantize_compensated
        from tensorlab._passes.weights import choose_schemes, quantize_weights

        integer_only = {
            "ranges": ranges,
            "input_type": input_type,
            "output_type": output_type,
            "calibration": calibration,
        }
        shared = {"data": data, "overrides": overrides, "target": target, "executor": executor}
        options: dict[str, Any] = integer_only | shared
        if isinstance(scheme, Plan):
            if scheme._record.activations in (None, "dynamic"):
                _refuse_unused(integer_only)
            return self._derive(*scheme._apply(self._graph, activations=activations, **options))
        is_integer = activations not in (None, "dynamic") or is_config(overrides)
        if asks_for_gptq(scheme, overrides):
            _refuse_unused({} if is_integer else integer_only)
            return self._derive(*quantize_compensated(self._graph, scheme, activations, **options))
        if is_integer:
            from tensorlab._optimize.integer_model import quantize_integer

            return self._derive(*quantize_integer(self._graph, scheme, activations, **options))
        _refuse_unused(integer_only | {"data": data})
        if scheme is None and overrides is None:
            scheme = "int8"
        graph, changes = quantize_weights(
            self._graph,
            choose_schemes(
                self._graph, None if scheme is None else Scheme.parse(scheme), overrides
            ),
            target=choose_target(target, self._graph.target),
            dynamic=activations == "dynamic",
            executor=executor,
        )
        if graph is self._graph:
            warn(f"no weight of {graph.name} was quantized: the result's `changes` say why")
        return self._derive(graph, changes)

    def replace(
        self, values: Mapping[keys.KeyLike, xr.DataArray | Array], *, target: str | None = None
    ) -> Self:
        """A model in which these constants have new values; others on the same buffer keep theirs.

        A DataArray with the tensor's dims in another order is transposed. A quantized one is
        wired to its layers for `target`, just as `quantize` would. In a full-integer model, floats
        are rounded to the tensor's scales, and a bias follows the new scales of its weight.

        >>> m = tl.sample()
        >>> m2 = m.replace({"hidden/weight": m["hidden/weight"].tl.quantize("int8")})
        >>> m2["hidden/weight"].dtype, m["hidden/weight"].dtype
        (dtype('int8'), dtype('float32'))
        """
        from tensorlab._passes.replacing import replace_constants

        if not isinstance(values, Mapping):
            raise ArgumentTypeError(
                f"replace takes a dict from keys to arrays, not {type(values).__name__}"
            )
        graph = self._graph
        resolved = {keys.resolve(graph, key): to_data(value) for key, value in values.items()}
        if len(resolved) < len(values):
            raise ArgumentError("two of the keys name the same tensor: keep one")
        if not resolved:
            warn("replace was given no tensors, so the model is the same")
        return self._derive(
            *replace_constants(graph, resolved, choose_target(target, graph.target))
        )

    @property
    def changes(self) -> pd.DataFrame:
        """What the edit that made this model did to each tensor, and why; empty after `open`.

        >>> tl.sample().quantize("int8").changes.iloc[0].tolist()[2:]
        ['conv/bias', 'kept', 'it is a bias']
        """
        frame = pd.DataFrame(list(self._changes), columns=list(Change._fields))
        return frame.astype({"subgraph": "int64", "id": "int64"})


def _refuse_unused(arguments: Mapping[str, object]) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise ArgumentError(
                f"{name} would change nothing, as only the weights are quantized: add "
                'activations="int8" (or "uint8", "int16") for a full-integer model'
            )
