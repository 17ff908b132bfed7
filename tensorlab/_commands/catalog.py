"""One row per command. The magics and the shell differ only in which rows they offer."""

from dataclasses import replace
from functools import partial

import tensorlab as tl
from tensorlab._commands import actions, data_options, lab, printing, values
from tensorlab._commands.command import Argument, Command
from tensorlab._targets import TARGETS


def _output(
    help: str, convert: values.Converter = values.text_path, required: bool = False
) -> Argument:
    return Argument("-o --output", help, convert, metavar="PATH", required=required)


def _data(purpose: str, required: bool = False, labelled: bool = False) -> Argument:
    help = f"{purpose}: a variable, photos, an .npy, .npz or .h5 file, a list file or a folder"
    prepare = partial(data_options.prepared, labels=None if labelled else False)
    return Argument(
        "--data", help, values.variable_or_path, data_options.OPTIONS, prepare, required=required
    )


_MODEL = Argument("model", "a .circle, .tflite or C file, or a notebook variable", values.model)
_SUBJECT = (
    Argument("model", "a file, or a variable: a model, trace or array", values.model_or_tensors),
    Argument("tensor", "only this tensor: a name, an index, or SUBGRAPH:INDEX", nargs="?"),
)
_BY = Argument("--by", "`channel` gives a row for each channel")
_TARGETS = " or ".join(f"`{name}`" for name in TARGETS)
_TARGET = Argument("--target", f"whose rules apply, {_TARGETS}; by default the format's")
_ACTIVATIONS = Argument(
    "--activations", "`dynamic`, or the type of a full-integer model", values.activations
)
_SIGNATURE = Argument("--signature", "the signature to run, if there are several")
_EXECUTOR = Argument("--executor", "a notebook variable that holds an executor", values.variable)
_TABLE_OUTPUT = _output("write a .csv, .json, .parquet or .xlsx file", values.table_path)
_MODEL_OUTPUT = _output("write a .circle or .tflite file, or a C array", values.model_path)
_SEED = Argument("--seed", "of the generated values (default: 0)", values.number(int))
_METRIC = Argument("--metric", "`sqnr` (default), `kl`, or a notebook function", values.metric)
_GOALS = (
    Argument("--max-bytes", "the saved file's size, such as 90kB", values.size),
    Argument("--min-sqnr", "the output's least SQNR, in dB", values.number(float)),
)
_EDGE_TYPES = (
    Argument("--input-type", "the type of a full-integer model's inputs", metavar="TYPE"),
    Argument("--output-type", "the type of its outputs", metavar="TYPE"),
)
_RANGES = Argument("--ranges", "the table that calibrate gave", values.table)
_TRIALS = (
    _data("the samples to measure on", required=True),
    Argument("--schemes", "the schemes to try", values.schemes, nargs="+", metavar="SCHEME"),
    _METRIC,
    Argument("--activations", "the type to quantize activations to", values.activations),
    Argument(
        "--trial-samples", "how many samples each trial runs", values.number(int), metavar="N"
    ),
    *(_TARGET, _SIGNATURE, _EXECUTOR),
)

_SHOW = Command(
    "show",
    "Open the inspector; in a terminal, print a summary",
    "net.circle",
    actions.show,
    [
        *_SUBJECT,
        _data("samples, for whatever runs the model", labelled=True),
        Argument("--reference", "the float model to compare with", values.model),
    ],
)
_SHOW_AS_TEXT = replace(_SHOW, run=actions.show_as_text)

_FROM_RECIPE = Command(
    "from_recipe",
    "Build a model from a recipe",
    "test.recipe -o test.circle",
    lambda recipe, **options: tl.from_recipe(recipe, **options),
    [Argument("recipe", "a recipe file", values.path), _SEED, _MODEL_OUTPUT],
    save=lambda model, path: model.save(path),
)
_FROM_CELL = replace(
    _FROM_RECIPE,
    summary="Build a model from the recipe in this cell",
    example="m",
    arguments=[Argument("name", "the variable to set", values.identifier), _SEED, _MODEL_OUTPUT],
)

_LAB = Command(
    "lab",
    "Start JupyterLab on a notebook that shows a model",
    "net.circle --port 8890",
    lab.launch,
    [
        Argument("model", "a file (default: the bundled sample)", values.path, nargs="?"),
        Argument("--port", "the port to listen on", values.number(int)),
        Argument("--ip", "the address to listen on (default: localhost)"),
        Argument("--no-browser", "only print the address", action="store_true"),
        Argument(
            "--jupyter",
            "one more option for JupyterLab, as in --jupyter=--debug",
            action="append",
            metavar="OPTION",
        ),
    ],
)

_EVERYWHERE = (
    Command(
        "open",
        "Read a model's structure, or save it in another form",
        "net.tflite -o model.cc",
        actions.pick,
        [_MODEL, _MODEL_OUTPUT],
        save=lambda model, path: model.save(path),
    ),
    Command(
        "stats",
        "Statistics of every constant",
        "net.circle --by channel -o stats.csv",
        actions.stats,
        [*_SUBJECT, _BY, _TABLE_OUTPUT],
        save=tl.write_table,
    ),
    Command(
        "survey",
        "Statistics of many models in one table",
        'models/ "more/*.tflite" -o survey.parquet',
        actions.survey,
        [
            Argument("paths", "files, globs or folders", values.variable_or_path, nargs="+"),
            *(_BY, _EXECUTOR, _TABLE_OUTPUT),
        ],
        save=tl.write_table,
    ),
    Command(
        "quantize",
        "Quantize the weights, or the whole model",
        "net.circle int8/channel -o small.circle",
        actions.quantize,
        [
            _MODEL,
            Argument(
                "scheme",
                "such as int4/block32 (default: int8), or a plan",
                values.scheme_or_plan,
                nargs="?",
            ),
            _ACTIVATIONS,
            _data("calibration samples"),
            Argument("--calibration", "how ranges are chosen", metavar="METHOD"),
            _RANGES,
            Argument(
                "--override",
                "another scheme, or `none`, for a tensor, a glob or an operator type; repeatable",
                values.override,
                action="append",
                metavar="KEY=SCHEME",
            ),
            Argument("--no-check", "skip the test for a collapsed output", action="store_true"),
            Argument("--overrides", "a dict, or ONE's config file", values.variable_or_path),
            *(*_EDGE_TYPES, _TARGET, _EXECUTOR, _MODEL_OUTPUT),
        ],
        save=lambda model, path: model.save(path),
        describe=printing.changes,
        describe_saved=True,
    ),
    Command(
        "optimize",
        "Quantize, and keep each repair that improves the output",
        "net.circle --activations uint8 --data samples.npy -o better.circle",
        actions.method("optimize"),
        [
            _MODEL,
            Argument("scheme", "the weights' scheme, as in quantize", nargs="?"),
            _data("the samples to learn from and judge on", required=True),
            _ACTIVATIONS,
            Argument("--like", "a quantized model whose place the result takes", values.model),
            Argument("--allow", "what layers may be widened to: `int16` or `float`"),
            *(*_GOALS, _METRIC),
            Argument("--seconds", "stop then, with the best so far", values.number(float)),
            *(*_EDGE_TYPES, _TARGET, _EXECUTOR, _MODEL_OUTPUT),
        ],
        save=lambda model, path: model.save(path),
        describe=printing.steps,
        describe_saved=True,
    ),
    Command(
        "dequantize",
        "Turn a quantized model back into float",
        "small.circle -o float.circle",
        actions.method("dequantize"),
        [_MODEL, _MODEL_OUTPUT],
        save=lambda model, path: model.save(path),
        describe=printing.changes,
    ),
    Command(
        "with_shapes",
        "Fix dynamic shapes, and fold shape arithmetic away",
        "net.tflite image=1,96,96,3 -o static.tflite",
        actions.with_shapes,
        [
            _MODEL,
            Argument(
                "shapes",
                "an input's shape; a sole input needs no name (default: as declared)",
                values.shape,
                nargs="*",
                metavar="INPUT=SIZES",
            ),
            _MODEL_OUTPUT,
        ],
        save=lambda model, path: model.save(path),
        describe=printing.changes,
    ),
    Command(
        "calibrate",
        "Measure the range of every activation",
        "net.circle --data samples.npy -o ranges.csv",
        actions.method("calibrate"),
        [
            _MODEL,
            _data("calibration samples", required=True),
            Argument("--method", "minmax, percentile, moving_average or histogram"),
            Argument("--activations", "the type that `histogram` finds the best range for"),
            _SIGNATURE,
            *(_EXECUTOR, _TABLE_OUTPUT),
        ],
        save=tl.write_table,
    ),
    Command(
        "dump",
        "Write tensors with their scales, for a simulator",
        "net.circle conv/weight -o weight.ieb",
        actions.dump,
        [
            *_SUBJECT,
            _output("a file, or a folder for many tensors", values.path, required=True),
            Argument("--format", "the dump format; by default the suffix picks it"),
            Argument("--layout", "the order of the axes, or a blocked format"),
            Argument("--no-scales", "write the bare codes", action="store_true"),
        ],
        describe_saved=True,
    ),
    Command(
        "dump_vectors",
        "Write golden vectors, to check a kernel or hardware layer by layer",
        "small.tflite --data sample.npy -o golden/ --format hex --word-bits 32",
        actions.dump_vectors,
        [
            _MODEL,
            _data("the sample to run, or several, of which the first is taken", required=True),
            _output("a folder", values.path, required=True),
            Argument("--operators", "numbers, types or output names; by default all", nargs="+"),
            Argument("--format", "`c` (default), `hex` or `npz`"),
            Argument("--rounding", "`double` (default) or `single`"),
            Argument("--word-bits", "the width of a line of hex", values.number(int)),
            Argument("--layout", "the order of the axes in hex files, or a blocked format"),
            *(_TARGET, _SIGNATURE),
        ],
        describe_saved=True,
    ),
    Command(
        "lint",
        "Check structure and quantization; in a shell, fail on errors",
        "small.circle --target one",
        actions.method("lint"),
        [_MODEL, _TARGET, _TABLE_OUTPUT],
        save=tl.write_table,
        describe=printing.findings,
        describe_saved=True,
        failed=actions.has_errors,
    ),
    Command(
        "cost",
        "MACs, memory, and where each operator runs",
        "small.tflite --target tflm",
        actions.method("cost"),
        [_MODEL, _TARGET, _TABLE_OUTPUT],
        save=tl.write_table,
        describe=printing.cost,
    ),
    Command(
        "evaluate",
        "Accuracy, agreement and SQNR of models on your data",
        "net.circle small.circle --data photos/ --mean 127.5 --std 127.5",
        tl.evaluate,
        [
            Argument(
                "models", "files or variables; the first is the reference", values.model, nargs="+"
            ),
            _data("the samples to judge on", required=True, labelled=True),
            Argument("--labels", "a variable, a table or an .npy file", values.variable_or_path),
            Argument("--metric", "`kl`, or a notebook function", values.metric),
            Argument("--by", "`sample` or `output` gives a row for each"),
            Argument("--kernels", "reference, optimized, simulated or tflm"),
            *(_SIGNATURE, _EXECUTOR, _TABLE_OUTPUT),
        ],
        save=tl.write_table,
        describe=printing.evaluation,
    ),
    Command(
        "diagnose",
        "Say why a model is worse than its reference, and what to do",
        "net.tflite small.tflite --data samples.npy",
        tl.diagnose,
        [
            Argument("reference", "the float model: a file, or a notebook variable", values.model),
            Argument("model", "the model that got worse", values.model),
            _data("the samples to measure on", required=True),
            Argument("--kernels", "those that run the model, as in `compare`"),
            *(_TARGET, _SIGNATURE, _EXECUTOR, _TABLE_OUTPUT),
        ],
        save=tl.write_table,
        describe=repr,
        describe_saved=True,
    ),
    Command(
        "compare",
        "The error between two models, tensor by tensor",
        "net.circle small.circle --data samples.npy",
        tl.compare,
        [
            Argument("a", "the reference: a model or a folder of dumps", values.variable_or_path),
            Argument("b", "the other model or folder", values.variable_or_path),
            _data("samples, to compare activations too"),
            Argument("--visq", "also write visq's JSON there", values.text_path, metavar="PATH"),
            Argument("--visq-metric", "MPEIR (default), MSE, TAE or SRMSE", metavar="METRIC"),
            Argument("--kernels", "reference, optimized, simulated or tflm"),
            Argument(
                "--tolerance", "the relative error at which dumps diverge", values.number(float)
            ),
            *(_SIGNATURE, _EXECUTOR, _TABLE_OUTPUT),
        ],
        save=tl.write_table,
    ),
    Command(
        "sensitivity",
        "What quantizing each tensor alone does to the output",
        "net.circle --data samples.npy --schemes int8 int4/block32",
        actions.trials("sensitivity"),
        [_MODEL, *_TRIALS, _RANGES, _TABLE_OUTPUT],
        save=tl.write_table,
    ),
    Command(
        "plan",
        "Choose a scheme for each weight, within a budget",
        "net.circle --data samples.npy --max-bytes 90kB -o plan.json",
        actions.trials("plan"),
        [
            _MODEL,
            *_GOALS,
            Argument(
                "--sensitivity", "that command's table, to reuse", values.table, metavar="TABLE"
            ),
            *_TRIALS,
            _output("write the plan as JSON, for quantize to apply"),
        ],
        save=lambda plan, path: plan.save(path),
        describe_saved=True,
    ),
    Command(
        "recipe",
        "Write a model as a recipe, without its weights",
        "net.circle -o net.recipe",
        actions.recipe,
        [
            _MODEL,
            Argument("--explicit", "keep every value, weights too", action="store_true"),
            Argument("--filler", "a notebook variable that holds a TensorFiller", values.variable),
            _output("write the text to a file"),
        ],
        save=actions.save_text,
    ),
    _FROM_RECIPE,
    Command(
        "report",
        "Write one self-contained HTML page about a model",
        "net.circle -o report.html",
        actions.report,
        [_MODEL, _output("the page to write", required=True)],
    ),
)


def _by_name(*commands: Command) -> dict[str, Command]:
    return {command.name: command for command in commands}


def _without_variables(command: Command) -> Command:
    usable = [argument for argument in command.arguments if argument.convert is not values.variable]
    return replace(command, arguments=usable)


NOTEBOOK_COMMANDS = _by_name(_SHOW, *_EVERYWHERE)
TERMINAL_COMMANDS = _by_name(_SHOW_AS_TEXT, *_EVERYWHERE)
SHELL_COMMANDS = _by_name(
    replace(_SHOW_AS_TEXT, arguments=_SUBJECT), *map(_without_variables, _EVERYWHERE), _LAB
)
CELL_COMMANDS = _by_name(_FROM_CELL)
