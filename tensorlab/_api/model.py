"""`Model`: arguments, docstrings and a delegation for each call.

What only some calls need is imported inside them, to keep `import tensorlab` quick.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, Self

import pandas as pd
import xarray as xr

from tensorlab._analysis.stats import model_stats
from tensorlab._analysis.tables import change_table, operator_table, tensor_table
from tensorlab._api.info import (
    SubgraphSummary,
    TensorInfo,
    signature_summaries,
    subgraph_summaries,
    tensor_info,
)
from tensorlab._api.plan import Plan
from tensorlab._api.trace import Trace
from tensorlab._arrays.convert import replacements, to_array
from tensorlab._core.dtypes import Array
from tensorlab._core.errors import warn
from tensorlab._core.extraction import extract
from tensorlab._core.graph import Change, Graph
from tensorlab._core.keys import KeyLike, has_key, resolve, resolve_all, shortest_key
from tensorlab._core.schemes import Scheme
from tensorlab._core.storage import Blob
from tensorlab._formats.constants import load
from tensorlab._formats.dumps.write.writer import Destination, write_constants
from tensorlab._formats.files import PathLike
from tensorlab._formats.flatbuffer.numbering import buffer_bytes, operator_codes
from tensorlab._formats.flatbuffer.reader import read_blob
from tensorlab._formats.metadata import decoded_metadata
from tensorlab._ops.entry import entry_of
from tensorlab._passes.overrides import Overrides
from tensorlab._targets import choose_target

if TYPE_CHECKING:
    from tensorlab._api.filler import FillerLike
    from tensorlab._optimize.repair.steps import Step
    from tensorlab._render.cards import Card
    from tensorlab._widgets.inspector import Inspector

Schemes = str | Scheme | Iterable[str | Scheme] | None
MetricLike = str | Callable[[Any, Any], float]


class Model:
    """A circle or TFLite model, from `tl.open`, `tl.sample` or `tl.from_recipe`.

    A model never changes. An edit returns a new one that shares every untouched byte.

    >>> m = tl.sample()
    >>> m.format
    'circle'
    """

    def __init__(
        self, graph: Graph, changes: Iterable[Change] = (), steps: Iterable["Step"] = ()
    ) -> None:
        self._graph = graph
        self._changes = tuple(changes)
        self._steps = tuple(steps)

    # Structure

    @property
    def format(self) -> str:
        """`"circle"` or `"tflite"`.

        >>> tl.sample().format
        'circle'
        """
        return self._graph.format

    @property
    def version(self) -> int:
        """The file's version field: 3 in TFLite, and 0 or 3 in circle, whatever its schema.

        >>> tl.sample().version
        0
        """
        return self._graph.version

    @property
    def subgraphs(self) -> list[SubgraphSummary]:
        """Each subgraph's `name`, `inputs`, `outputs`, `tensor_count` and `operator_count`.

        >>> [subgraph.operator_count for subgraph in tl.sample().subgraphs]
        [7]
        """
        return subgraph_summaries(self._graph)

    @property
    def inputs(self) -> list[TensorInfo]:
        """The inputs of the main subgraph.

        >>> [(info.name, info.shape) for info in tl.sample().inputs]
        [('image', (1, 8, 8, 1))]
        """
        return [self.info(index) for index in self._graph.subgraphs[0].inputs]

    @property
    def outputs(self) -> list[TensorInfo]:
        """The outputs of the main subgraph.

        >>> [info.name for info in tl.sample().outputs]
        ['logits']
        """
        return [self.info(index) for index in self._graph.subgraphs[0].outputs]

    @property
    def signatures(self) -> dict[str, dict[str, Any]]:
        """Each signature's `subgraph`, and its `inputs` and `outputs` as keys by name.

        >>> tl.sample().signatures
        {}
        """
        return signature_summaries(self._graph)

    @property
    def metadata(self) -> dict[str, Any]:
        """The metadata by name: bytes, or a dict for each of ONE's tables.

        >>> tl.sample().metadata
        {}
        """
        return decoded_metadata(self._graph)

    @property
    def files(self) -> dict[str, bytes]:
        """The files that TFLite's metadata tools packed into the model, by name.

        >>> tl.sample().files
        {}
        """
        from tensorlab._formats.tflite_metadata import packed_files

        return packed_files(self._graph)

    @property
    def labels(self) -> list[str] | None:
        """The class names from a packed label file, in the order of the scores; or None.

        >>> tl.sample().labels is None
        True
        """
        from tensorlab._formats.tflite_metadata import class_names

        return class_names(self._graph)

    @property
    def operator_codes(self) -> list[str]:
        """The file's table of operator types, in its order.

        >>> "CONV_2D" in tl.sample().operator_codes
        True
        """
        return [code.label for code in operator_codes(self._graph)]

    @property
    def tensors(self) -> pd.DataFrame:
        """A row for every tensor. `note` says what is wrong with a damaged one.

        >>> tl.sample().tensors.set_index("name").loc["conv/weight", ["layout", "role"]].tolist()
        ['OHWI', 'weight']
        """
        return tensor_table(self._graph)

    @property
    def operators(self) -> pd.DataFrame:
        """A row for every operator, with its options as JSON text.

        >>> tl.sample().operators["type"].tolist()[:2]
        ['CONV_2D', 'DEPTHWISE_CONV_2D']
        """
        return operator_table(self._graph)

    def buffer(self, index: int) -> bytes:
        """The raw bytes of one of the file's buffers.

        >>> tl.sample().buffer(0)
        b''
        """
        return buffer_bytes(self._graph, index)

    def info(self, key: KeyLike) -> TensorInfo:
        """Describe any tensor, constant or not. No values are read.

        >>> tl.sample().info("conv").layout
        'NHWC'
        """
        return tensor_info(self._graph, resolve(self._graph, key))

    # Constants

    def __getitem__(self, key: KeyLike) -> xr.DataArray:
        """A constant's stored values, read when they are first needed.

        `key` is a name, an index in subgraph 0, or `(subgraph, index)`.

        >>> tl.sample()["conv/weight"].dims
        ('O', 'H', 'W', 'I')
        """
        return to_array(load(self._graph, resolve(self._graph, key)))

    def __iter__(self) -> Iterator[KeyLike]:
        """The key of each constant: its name, or `(subgraph, index)` where that is not unique."""
        return (shortest_key(self._graph, key) for key, _ in self._graph.constants())

    def __contains__(self, key: object) -> bool:
        """Whether any tensor, constant or not, has this key."""
        return has_key(self._graph, key)

    # Looking for trouble

    def stats(self, *, by: Literal["channel"] | None = None) -> pd.DataFrame:
        """A row for each constant, or with `by="channel"` for each of its channels.

        `min`, `max`, `mean` and `std` are of the finite real values; `zeros`, `nans` and `infs`
        are counts. A constant that is damaged or holds no real numbers says so in `note`.
        Every weight is read once, in pieces.

        >>> table = tl.sample().stats().set_index("name")
        >>> table.loc[["conv/weight", "hidden/weight"], ["layout", "count", "nans"]]
                      layout  count  nans
        name
        conv/weight     OHWI    288     0
        hidden/weight     OI  65536     0
        """
        return model_stats(self._graph, by)

    def lint(self, *, target: str | None = None, executor: Executor | None = None) -> pd.DataFrame:
        """Check the structure and the quantization under a target's rules, without running.

        Each row has a `severity` (`error` for a broken rule; `warning` or `note` for a suspicion),
        a stable `code`, the tensor at fault (`subgraph`, `id`, `name`), a `message` and a `fix`.
        `target` names a runtime, such as `"litert"` or `"tflm"`, and by default is the model's own.

        >>> m = tl.sample()
        >>> m.lint().empty
        True
        >>> m.replace({"conv/bias": m["conv/bias"] * np.nan}).lint()[["severity", "code", "name"]]
          severity        code       name
        0    error  nan-values  conv/bias
        """
        from tensorlab._analysis.lint import lint

        return lint(self._graph, target, executor=executor)

    def cost(self, *, target: str | None = None) -> pd.DataFrame:
        """What each operator costs on a target, by default the model's own. Needs no runtime.

        A row has `macs`, `weight_bytes`, the `live_bytes` of activations while it runs, `runs_on`
        (`"npu"`, `"cpu"` or `"none"`) and the `reason` for that. `attrs` has the totals: `macs`,
        `file_bytes`, `peak_bytes`, and TFLite Micro's `arena_bytes` with 64-bit pointers.

        >>> table = tl.sample().cost()
        >>> table[["type", "macs", "live_bytes"]].head(2)
                        type   macs  live_bytes
        0            CONV_2D  18432        8448
        1  DEPTHWISE_CONV_2D  18432       16384
        """
        from tensorlab._analysis.cost import cost

        return cost(self._graph, target)

    def inspect(
        self, *, data: Any = None, reference: Any = None, labels: Any = None
    ) -> "Inspector":
        """The inspector: browse, quantize, dump and save in a notebook cell's output.

        With `data` it also runs the model, to evaluate it, say what is to blame and optimize it.
        `reference` is a model or a path to compare with, usually the float model that this one
        was made from. `labels` are as in `evaluate`.

        >>> inputs, labels = tl.sample_data()
        >>> tl.sample().inspect(data=inputs)
        <tensorlab inspector: digits.circle, 19 tensors, 0 edits>
        """
        from tensorlab._widgets.inspector import Inspector

        return Inspector(self, data=data, reference=reference, labels=labels)

    # Running and measuring

    def run(
        self,
        inputs: object,
        *,
        keep: KeyLike | Iterable[KeyLike] | None = None,
        signature: str | None = None,
        kernels: str | None = None,
    ) -> Trace:
        """Run the model once, from a fresh state. By default that needs the `run` extra.

        `inputs` is an array, or a list or dict of them. Floats are quantized for a quantized
        input, and a DataArray is transposed by name. `keep` adds tensors to the outputs: keys, or
        `"all"` for every activation. `kernels` is `"optimized"`, `"reference"`, `"simulated"`,
        or `"tflm"` for the real TFLite Micro, which needs the `tflm` extra and not LiteRT;
        by default they are optimized, unless the model's quantization has to be simulated.

        >>> inputs, labels = tl.sample_data()
        >>> trace = tl.sample().run(inputs[:1], keep="all")
        >>> bool(trace["logits"].values.argmax() == labels[0])
        True
        """
        from tensorlab._runtime.cache import prepared
        from tensorlab._runtime.session import run_once

        kept = entry_of(self._graph, signature).resolve_kept(keep)
        session = prepared(self, self._graph, kept, signature, kernels)
        sample = [array.copy() for array in session.fitted(inputs)]
        values = session(sample)
        rerun = partial(run_once, self._graph, signature, session.kernels, sample)
        return Trace(session.entry, values, session.kernels, session.reason, rerun)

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

    def sensitivity(
        self,
        data: Any,
        schemes: Schemes = None,
        *,
        metric: MetricLike = "sqnr",
        activations: str | bool | None = None,
        ranges: pd.DataFrame | Mapping[KeyLike, tuple[float, float]] | None = None,
        target: str | None = None,
        signature: str | None = None,
        trial_samples: int | None = None,
        executor: Executor | None = None,
    ) -> pd.DataFrame:
        """What quantizing one tensor alone does to the output on `data`; the worst row is first.

        Each weight is tried at each of `schemes`, by default the target's usual ones. With a type
        in `activations`, each activation is tried too, on the grid that `quantize` would give it
        with this `data` and these `ranges`, and what would stay float is left out. With
        `"dynamic"`, weights are tried on hybrid kernels.

        `metric` is `"sqnr"`, `"kl"` (for logits along the last axis) or `f(reference, output)`,
        which gets one sample's output, or a list if there are several, and returns a number.
        `trial_samples` measures on only that many samples; gptq calibrates on the others.
        Without it, a large model's lesser rows are estimated from a few samples, as `note` says.

        >>> inputs, _ = tl.sample_data()
        >>> effects = tl.sample().sensitivity(inputs[:8], ["int4"], metric="kl")
        >>> effects.columns.tolist()
        ['subgraph', 'id', 'name', 'kind', 'scheme', 'nbytes', 'kl', 'sqnr', 'note', 'operator']
        >>> effects.kl.is_monotonic_decreasing
        True
        """
        from tensorlab._analysis.sensitivity import sensitivity
        from tensorlab._analysis.sensitivity.job import prepare_job
        from tensorlab._optimize.trial_grids import quantized_for_trials

        job = prepare_job(
            self._graph,
            data,
            metric=metric,
            activations=activations,
            target=target,
            signature=signature,
            trial_samples=trial_samples,
            executor=executor,
            ranges=ranges,
        )
        return sensitivity(job, job.schemes(schemes), quantized_for_trials(job))

    def plan(
        self,
        data: Any,
        *,
        max_bytes: float | None = None,
        min_sqnr: float | None = None,
        schemes: Schemes = None,
        metric: MetricLike = "sqnr",
        activations: str | bool | None = None,
        target: str | None = None,
        signature: str | None = None,
        trial_samples: int | None = None,
        sensitivity: pd.DataFrame | None = None,
        executor: Executor | None = None,
    ) -> Plan:
        """A scheme for each weight, chosen by its measured effect and verified on `data`.

        `max_bytes` gives the best model whose saved file is no larger; `min_sqnr` the smallest
        whose output reaches that many dB. `activations` is as in `quantize`, and the other options
        as in `sensitivity`. Pass that method's table as `sensitivity` to skip measuring again.

        >>> m, (inputs, _) = tl.sample(), tl.sample_data()
        >>> m.quantize(m.plan(inputs[:8], max_bytes=50_000)).save("small.circle")
        >>> import os
        >>> os.path.getsize("small.circle") <= 50_000
        True
        """
        from tensorlab._analysis.sensitivity.job import prepare_job
        from tensorlab._optimize.plan import check_goal, make_plan

        goal = check_goal(max_bytes, min_sqnr)
        job = prepare_job(
            self._graph,
            data,
            metric=metric,
            activations=activations,
            target=target,
            signature=signature,
            trial_samples=trial_samples,
            executor=executor,
        )
        record, built = make_plan(job, schemes, sensitivity, *goal)
        return Plan(record, (self._graph, *built))

    # Edits, each of which returns a new model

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
        check: bool = True,
        executor: Executor | None = None,
    ) -> Self:
        """A model whose weights have `scheme`. Its `changes` say what was done, and why.

        `activations` is None for weights only, `"dynamic"` for hybrid kernels, or a type for a
        full-integer model, which needs `data` or `ranges` and takes `input_type`, `output_type`
        and a `calibration` method. `target` is `"one"` or `"litert"`, by default the format's,
        or a device: `"tflm"`, `"ethos-u"` or `"onert"`.

        A model that was trained for quantization, or is an integer one already, brings its own
        ranges, and needs no `data` where they cover it.

        `overrides` maps keys, globs and operator types to other schemes, or to None to leave
        weights as they are. A key beats a glob, and a glob an operator type. With overrides and
        no `scheme`, only what they match is quantized.

        `scheme` can also be a `Plan`, which brings its own activations and target. The method
        `gptq`, in a scheme, an override or a plan, needs `data`.

        A full-integer result is run on the first few samples of `data`, and a warning names any
        output that has collapsed. `check=False` skips that.

        >>> m = tl.sample().quantize("int4/block32", overrides={"logits/*": "int8"})
        >>> m["hidden/weight"].tl.quantization, m["logits/weight"].tl.quantization
        (Quantization(block32, 2048 scales), Quantization(channel, axis=0, 10 scales))
        >>> m.changes.set_index("name").action["conv/weight"]
        'fell back'
        """
        from tensorlab._optimize.quantize import quantize

        graph, changes = quantize(
            self._graph,
            scheme._record if isinstance(scheme, Plan) else scheme,
            verified=scheme._verified if isinstance(scheme, Plan) else None,
            activations=activations,
            data=data,
            ranges=ranges,
            overrides=overrides,
            input_type=input_type,
            output_type=output_type,
            target=target,
            calibration=calibration,
            check=check,
            executor=executor,
        )
        return type(self)(graph, changes)

    def optimize(
        self,
        data: Any,
        *,
        scheme: str | Scheme | None = None,
        activations: str | None = None,
        target: str | None = None,
        like: "Model | PathLike | None" = None,
        allow: str | None = None,
        max_bytes: float | None = None,
        min_sqnr: float | None = None,
        metric: MetricLike = "sqnr",
        seconds: float | None = None,
        input_type: str | None = None,
        output_type: str | None = None,
        executor: Executor | None = None,
    ) -> Self:
        """Quantize, and then keep each repair that improves the output. `steps` lists them.

        Repairs learn from three quarters of `data`, and are judged by `metric` on the rest, on the
        kernels that will run the file. `scheme`, `activations`, `target`, `input_type` and
        `output_type` are as in `quantize`. In their place, `like` names a quantized model that
        the result must be able to replace.

        `allow` is `"int16"` or `"float"`: what layers may be widened to, for `min_sqnr` or within
        `max_bytes`. `seconds` cuts the search short, with the best model so far.

        >>> m, (inputs, _) = tl.sample(), tl.sample_data()
        >>> better = m.optimize(inputs[:40], activations="int8", target="litert")
        >>> kept = better.steps.query("kept").sqnr
        >>> bool(kept.iloc[-1] >= kept.iloc[0])
        True
        """
        from tensorlab._api.opening import open
        from tensorlab._optimize.options import QuantizeOptions
        from tensorlab._optimize.repair import optimize
        from tensorlab._optimize.repair.request import OptimizeRequest

        types: dict[str, Any] = {"input_type": input_type, "output_type": output_type}
        options = QuantizeOptions(scheme, activations, target=target, executor=executor, **types)
        shipped = None if like is None else (like if isinstance(like, Model) else open(like))._graph
        request = OptimizeRequest(options, shipped, allow, max_bytes, min_sqnr, metric, seconds)
        return type(self)(*optimize(self._graph, data, request))

    def dequantize(self) -> Self:
        """The float32 model with the same real weights, from any quantized or compressed one.

        Nothing is rounded in it, and its inputs and outputs are float. What rounding took from
        the weights stays lost, so prefer the original float model where you have it.

        >>> inputs, _ = tl.sample_data()
        >>> q = tl.sample().quantize(activations="uint8", data=inputs[:20])
        >>> m = q.dequantize()
        >>> m.inputs[0].dtype, bool((m["conv/weight"] == q["conv/weight"].tl.real()).all())
        ('float32', True)
        """
        from tensorlab._passes.dequantize import dequantize

        graph, changes = dequantize(self._graph)
        if not changes:
            warn(f"{graph.name} has nothing quantized, so the model is the same")
        return type(self)(graph, changes)

    def replace(
        self, values: Mapping[KeyLike, xr.DataArray | Array], *, target: str | None = None
    ) -> Self:
        """A model in which these constants have new values; others on the same buffer keep theirs.

        A DataArray with the tensor's dims in another order is transposed. A quantized one gets
        the decoding operators that `quantize` would insert for `target`. In a full-integer model,
        floats are rounded to the tensor's scales, and a bias is rescaled if its weight's change.

        >>> m = tl.sample()
        >>> m2 = m.replace({"hidden/weight": m["hidden/weight"].tl.quantize("int8")})
        >>> m2["hidden/weight"].dtype, m["hidden/weight"].dtype
        (dtype('int8'), dtype('float32'))
        """
        from tensorlab._passes.replacing import replace_constants

        graph = self._graph
        new = replacements(graph, values)
        return type(self)(*replace_constants(graph, new, choose_target(target, graph.target)))

    def fold_batch_norms(self) -> Self:
        """A float model with each per-channel MUL and ADD folded into the layer before it.

        Some exporters leave batch norms in this form, which quantizes badly to 8-bit activations.
        The model's outputs stay the same, but the folded layers give other intermediate values.
        So calibrate the folded model, and use it as the reference in comparisons.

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
        from tensorlab._passes.context import rewrite
        from tensorlab._passes.rewrites.batch_norms import fold_batch_norms

        return type(self)(*rewrite(self._graph, fold_batch_norms, sought="batch norm to fold"))

    def with_batch(self, size: int) -> Self:
        """The same model for `size` samples at a time, with every shape updated.

        Raises, naming the operator, where one would mix samples or has a fixed batch size.

        >>> batched = tl.sample().with_batch(360)
        >>> inputs, labels = tl.sample_data()
        >>> batched.run(inputs).outputs[0].shape
        (360, 10)
        """
        from tensorlab._passes.batching import with_batch

        return type(self)(*with_batch(self._graph, size))

    def with_shapes(self, shapes: Mapping[KeyLike, Iterable[int]] | None = None) -> Self:
        """The same model with static shapes, as TFLite Micro and compilers for NPUs need.

        `shapes` gives inputs their sizes; the others keep those that they declare. Every other
        shape is inferred, and the operators that only computed shapes are folded away. Raises,
        naming the operator, if the sizes do not fit.

        >>> stem = tl.sample().extract(["image"], ["pool"])
        >>> stem.with_shapes({"image": (2, 16, 16, 1)}).outputs[0].shape[:3]
        (2, 8, 8)
        """
        from tensorlab._passes.static_shapes import with_shapes

        return type(self)(*with_shapes(self._graph, shapes))

    def extract(
        self, inputs: KeyLike | Iterable[KeyLike], outputs: KeyLike | Iterable[KeyLike]
    ) -> Self:
        """The part of the model that computes `outputs` from `inputs`, each a key or a list.

        Tensors keep their names and get new ids. Signatures, and metadata that describes the whole
        model, are left behind.

        >>> head = tl.sample().extract(["flat"], ["logits"])
        >>> head.operators["type"].tolist()
        ['FULLY_CONNECTED', 'FULLY_CONNECTED']
        """
        graph = self._graph
        return type(self)(extract(graph, resolve_all(graph, inputs), resolve_all(graph, outputs)))

    def refill(self, seed: int = 0, *, filler: "FillerLike" = None) -> Self:
        """The same graph, with random values of the same mean and spread in each learned tensor.

        Types, scales and shared buffers stay, so it runs wherever this model does. `changes` says
        which constants were kept, and why. `filler` changes that choice, as in `to_recipe`.

        >>> decoy = tl.sample().refill(seed=1)
        >>> decoy.changes.query("action == 'kept'").name.tolist()
        ['flat/shape']
        """
        from tensorlab._api.filler import choices_for
        from tensorlab._formats.recipes.refill import refill

        return type(self)(*refill(self._graph, choices_for(self, filler), seed))

    @property
    def changes(self) -> pd.DataFrame:
        """What the edit that made this model did to each tensor, and why; empty after `open`.

        >>> tl.sample().quantize("int8").changes.iloc[0].tolist()[2:]
        ['conv/bias', 'kept', 'it is a bias']
        """
        return change_table(self._changes)

    @property
    def steps(self) -> pd.DataFrame:
        """Each thing that `optimize` tried in making this model, and what it gave; else empty.

        >>> list(tl.sample().steps)
        ['step', 'kept', 'sqnr', 'nbytes', 'seconds', 'note']
        """
        from tensorlab._optimize.repair.steps import step_table

        return step_table(self._steps)

    # Writing files

    def save(self, path: PathLike) -> None:
        """Write the model, as circle, TFLite or a C array according to the suffix.

        `.cc`, `.cpp` and `.c` get a header beside them; `.h` holds the array itself.

        The write is all or nothing, so it is safe to save over the file that is open. What the
        format cannot hold is refused by name.

        >>> tl.sample().save("digits.tflite")
        """
        from tensorlab._runtime.export import export

        export(self._graph, path)

    def dump(
        self,
        path: Destination,
        *,
        format: str | None = None,
        layout: str | Sequence[str] | None = None,
        scales: bool = True,
    ) -> pd.DataFrame:
        """Write every constant to a folder, an `.h5` file, or a `.zip` or stream of that folder.

        A folder gets a file for each tensor (`npz` by default; see `.tl.dump` for the formats)
        and `manifest.json`, which also has the Q31 multipliers of integer layers. `h5` and
        `qparam` include the parameters of activations. `layout` applies to the tensors that it
        fits. Returns a row for each tensor: its file, and what was changed or why it was left out.

        >>> written = tl.sample().dump("weights/")
        >>> written.set_index("name").loc["conv/weight", ["dtype", "layout"]].tolist()
        ['float32', 'OHWI']
        >>> tl.read_dump("weights/", key="conv/weight").shape
        (32, 3, 3, 1)
        """
        return write_constants(self._graph, path, format, layout, scales=scales)

    def dump_vectors(
        self,
        path: PathLike,
        inputs: object,
        *,
        operators: int | str | Iterable[int | str] | None = None,
        format: str = "c",
        rounding: str = "double",
        word_bits: int | None = None,
        layout: str | None = None,
        target: str | None = None,
        signature: str | None = None,
    ) -> pd.DataFrame:
        """Write all that it takes to compute each integer layer of one run, and what it gives.

        `operators` picks layers by number, type or output name. `format` is `"c"`, for headers
        and a `check.c`; `"hex"`, for `$readmemh`, with `word_bits` and `layout`; or `"npz"`.
        With `"double"` rounding the outputs are those of LiteRT's reference kernels, or of TFLite
        Micro under that `target`; `"single"` rounds once, as TFLite's other build does. Returns a
        row for each operator: its file and rounding, or why it was left out.

        >>> inputs, _ = tl.sample_data()
        >>> q = tl.sample().quantize(activations="int8", data=inputs[:8], target="litert")
        >>> q.dump_vectors("golden/", inputs[:1], operators="conv")["file"].tolist()
        ['op0000_conv.h']
        """
        from tensorlab._analysis.vectors import Style, dump_vectors

        style = Style(format, word_bits, layout)
        return dump_vectors(
            self._graph, path, inputs, operators, style, rounding, target, signature
        )

    def to_recipe(self, filler: "FillerLike" = None) -> str:
        """The model as text that `tl.from_recipe` and ONE's tflchef or circlechef read.

        By default learned tensors are reduced to their mean and spread, so the text can be shared.
        `filler` is a `TensorFiller`, a dict of changes to the default one, or `"explicit"` to keep
        every value exactly. A warning lists whatever the language cannot express.

        >>> m = tl.sample()
        >>> 'tag: "gaussian"' in m.to_recipe()
        True
        >>> twin = tl.from_recipe(m.to_recipe(filler="explicit"))
        >>> bool((twin["conv/weight"] == m["conv/weight"]).all())
        True
        """
        from tensorlab._api.filler import choices_for
        from tensorlab._formats.recipes.writer import write_recipe

        return write_recipe(self._graph, choices_for(self, filler))

    def to_qconfig(self, path: PathLike | None = None) -> dict[str, Any]:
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

    # Display and pickling

    def __repr__(self) -> str:
        return self._card.text()

    def _repr_html_(self) -> str:
        return self._card.html()

    @cached_property
    def _card(self) -> "Card":
        """Kept, as a notebook asks for both forms and the cost in it takes a while."""
        from tensorlab._render.cards import model_card

        return model_card(self._graph, self._changes)

    def _ipython_key_completions_(self) -> list[str]:
        return [key for key in self if isinstance(key, str)]

    def __reduce__(self) -> tuple[Any, ...]:
        graph = self._graph
        if graph.source is None or self._changes:
            return type(self), (graph, self._changes, self._steps)
        return type(self), (_Unread(graph.source, graph.name),)


class _Unread:
    """Pickles as a file's path, and unpickles as its graph."""

    def __init__(self, source: Blob, name: str) -> None:
        self._arguments = source, name

    def __reduce__(self) -> tuple[Any, tuple[Blob, str]]:
        return read_blob, self._arguments
