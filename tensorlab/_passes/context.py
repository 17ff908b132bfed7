"""What a pass is, and what it is told."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tensorlab._core.data import TensorData
from tensorlab._core.dtypes import DTYPES, Array, DType
from tensorlab._core.errors import warn
from tensorlab._core.graph import Change, Graph, Key
from tensorlab._core.quantization import Quantization
from tensorlab._core.schemes import Scheme
from tensorlab._core.storage import Blob, Values
from tensorlab._numerics.arithmetic import TensorGrid
from tensorlab._passes.editor import Editor, Node
from tensorlab._passes.overrides import Override
from tensorlab._passes.weights import SettledWeight
from tensorlab._targets import TARGETS, Target


class Range(NamedTuple):
    low: float
    high: float
    infinite: bool = False
    """Whether the tensor also held infinities or float32's extremes, which the ends leave out."""


class Channels(NamedTuple):
    """What the samples gave for each position along a tensor's last axis."""

    low: Array
    high: Array
    mean: Array
    power: Array
    """The mean square."""


Observe = Callable[[Sequence[int]], Mapping[int, Channels]]


class Precision(NamedTuple):
    """The types that an integer operator works in."""

    activations: DType
    weights: Scheme

    @classmethod
    def of(cls, target: Target, activations: DType, weights: Scheme | None = None) -> "Precision":
        """One that the target has kernels for. Weights have its default scheme unless given one."""
        return cls(activations, target.weight_scheme(activations, weights))


class Inherited(NamedTuple):
    """What is known of a float model's grids, from training or from its integer form."""

    types: tuple[str, ...] = ()
    """Those of the integer model's activations; none for a model from training."""
    ranges: Mapping[Key, Range] = {}
    implied: Mapping[Key, Range] = {}
    """Bounds on the other activations, which follow from those ranges."""
    scales: Mapping[Key, Quantization] = {}
    """The grids that weights lie on."""
    moved: Mapping[Key, Key] = {}
    """The tensor that took the place of each one that is gone."""

    @property
    def origin(self) -> str:
        return f"the {' and '.join(self.types)} model" if self.types else "training"


class EdgeGrids(NamedTuple):
    """The grid that each input and output must have, in order. None leaves one free."""

    inputs: Sequence[TensorGrid | None]
    outputs: Sequence[TensorGrid | None]


class IntegerRequest(NamedTuple):
    """What the user asked for. None stands for float32 throughout."""

    default: Precision
    input_type: DType | None = None
    output_type: DType | None = None
    overrides: Sequence[Override] = ()
    """Weakest first."""
    settled: Mapping[Key, SettledWeight] = {}
    """The weights that GPTQ was asked for."""
    inherited: Inherited = Inherited()
    is_output_type_given: bool = False
    cut_ranges: bool = False
    """Whether to cut ranges to what readers see, even if the target's own quantizer does not."""
    edges: EdgeGrids | None = None
    end_types: Mapping[int, DType | None] = {}
    """For single inputs and outputs of the first subgraph, a type in place of the usual one."""


@dataclass
class Context:
    """For one subgraph. Its tensors stay float32 until the last passes store what was decided."""

    target: Target
    request: IntegerRequest
    rounded: dict[object, TensorData] = field(default_factory=dict)
    """The quantized constants of all subgraphs, so that a shared one is measured once."""
    packed: dict[Values, Blob | None] = field(default_factory=dict)
    """Likewise their bytes, so that it stays shared."""
    ranges: dict[int, Range] = field(default_factory=dict)
    """What calibration observed, by tensor."""
    precisions: dict[Node, Precision] = field(default_factory=dict)
    """The nodes that become integer."""
    conversions: set[Node] = field(default_factory=set)
    """The QUANTIZE and DEQUANTIZE nodes that were inserted."""
    constants: dict[Node, dict[int, TensorData]] = field(default_factory=lambda: defaultdict(dict))
    """The quantized form of a node's constants, by input position."""
    masks: set[int] = field(default_factory=set)
    """Activations that must stay float, because they hold an attention mask or infinities."""
    inherited: set[int] = field(default_factory=set)
    """The tensors whose ranges the model brought along."""
    overridden: set[Node] = field(default_factory=set)
    """The nodes that an override keeps float."""
    float_outputs: set[int] = field(default_factory=set)
    """The model's outputs that must not be rounded."""
    types: dict[int, DType] = field(default_factory=dict)
    """The activations that become integers."""
    grids: dict[int, TensorGrid] = field(default_factory=dict)
    origins: dict[int, str] = field(default_factory=dict)
    """Where each grid came from, in words."""
    state: list[tuple[int, int]] = field(default_factory=list)
    """Each input that takes a stream's state, with the position of the output that feeds it."""
    obeyed: set[int] = field(default_factory=set)
    """The positions of the overrides that named something here."""
    cut: set[int] = field(default_factory=set)
    """The tensors whose ranges were cut to what their readers see."""
    observe: Observe | None = None
    """Measures activations of the graph as it was when the pass began."""
    sites: list[int] = field(default_factory=list)
    """The places that rewrites found, each given by a tensor there."""
    skip: Container[int] = ()
    """The sites that they must leave alone."""

    def admits(self, site: int) -> bool:
        """List a place that a rewrite has found, and say whether it may change it."""
        self.sites.append(site)
        return site not in self.skip


Pass = Callable[[Editor, Context], None]


def run_passes(passes: Iterable[Pass], editor: Editor, context: Context) -> None:
    for each in passes:
        each(editor, context)
        editor.drop_unread_constants()


def rewrite(graph: Graph, *passes: Pass, sought: str = "") -> tuple[Graph, list[Change]]:
    """Run passes on every subgraph, for its target's defaults. They must report what they do.

    `sought` names what they look for, for a warning if they find none.
    """
    target, result, changes = TARGETS[graph.target], graph, []
    request = IntegerRequest(Precision.of(target, DTYPES[next(iter(target.weights))]))
    for number in range(len(graph.subgraphs)):
        run_passes(passes, editor := Editor(graph, number), Context(target, request))
        result = editor.finish(result)
        changes += editor.changes
    if sought and not changes:
        warn(f"{graph.name} has no {sought}, so the model is the same")
    return result if changes else graph, changes
