"""The steps around full-integer quantization: folding, calibrating, and ONE's config."""

from concurrent.futures import Executor
from os import PathLike
from typing import Any, Self

import pandas as pd

from tensorlab._api.model.base import ModelBase
from tensorlab._core.errors import warn


class Calibrating(ModelBase):
    def calibrate(
        self,
        data: Any,
        *,
        method: str | None = None,
        activations: str | None = None,
        signature: str | None = None,
        executor: Executor | None = None,
    ) -> pd.DataFrame:
        """Run the model on `data` and return the range of each float activation.

        Edit the table as you like and pass it to `quantize(..., ranges=...)`. Its column
        `infinite` marks tensors that also held infinities, which `min` and `max` leave out.

        `method` is `"minmax"` (the default for TFLite), ONE's `"percentile"` (the default for
        circle) or `"moving_average"`, or `"histogram"`, which finds the range with the least
        squared error for the type in `activations`. ONE's two take a number: `"percentile99.9"`.

        >>> inputs, _ = tl.sample_data()
        >>> ranges = tl.sample().calibrate(inputs[:20], method="minmax")
        >>> ranges[["name", "min", "max"]].head(1)
            name  min  max
        0  image  0.0  1.0
        """
        from tensorlab._analysis.calibration import calibrate

        return calibrate(
            self._graph,
            data,
            method,
            activations=activations,
            signature=signature,
            executor=executor,
        )

    def fold_batch_norms(self) -> Self:
        """A float model in which layers have taken in the per-channel MUL and ADD after them.

        Some exporters leave batch norms in this form, which 8-bit activations cannot carry. The
        outputs stay the same, but the folded layers have new weights and so new results: calibrate
        this model, and compare with it.

        >>> m = tl.from_recipe('''
        ...     operand { name: "x" type: FLOAT32 shape { dim: [1, 1] } }
        ...     operand { name: "w" type: FLOAT32 shape { dim: [1, 1] }
        ...               filler { tag: "constant" arg: "3" } }
        ...     operand { name: "y" type: FLOAT32 shape { dim: [1, 1] } }
        ...     operand { name: "z" type: FLOAT32 shape { dim: [1, 1] } }
        ...     operation { type: "FullyConnected" input: ["x", "w", ""] output: "y" }
        ...     operation { type: "Mul" input: ["y", "w"] output: "z" }
        ...     input: "x" output: "z"''')
        >>> m.fold_batch_norms().operators["type"].tolist()
        ['FULLY_CONNECTED']
        """
        from tensorlab._passes.integer.folding import fold_batch_norms

        graph, changes = fold_batch_norms(self._graph)
        if not changes:
            warn(f"{graph.name} has no batch norm to fold, so the model is the same")
        return self._derive(graph, changes)

    def to_qconfig(self, path: str | PathLike[str] | None = None) -> dict[str, Any]:
        """ONE's quantization config for this uint8 or int16 model, also written to `path` if given.

        circle-quantizer takes it as `--config`, and `quantize` as `overrides`.

        >>> inputs, _ = tl.sample_data()
        >>> mixed = tl.sample().quantize(
        ...     "uint8", activations="uint8", data=inputs[:20], overrides={"logits": "int16"}
        ... )
        >>> mixed.to_qconfig("qconf.json")["layers"]
        [{'name': 'logits', 'dtype': 'int16', 'granularity': 'channel'}]
        """
        from tensorlab._formats.qconfig import config_of, write_config

        config = config_of(self._graph)
        if path is not None:
            write_config(config, path)
        return config
