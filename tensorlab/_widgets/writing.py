"""Save, Export and Dump."""

from contextlib import suppress
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

import pandas as pd

from tensorlab._api.tables import write_table
from tensorlab._core.dtypes import Format
from tensorlab._core.errors import ArgumentError, TensorlabError
from tensorlab._formats.c_arrays import has_c_suffix
from tensorlab._formats.flatbuffer.writer import format_for
from tensorlab._optimize.plan.sizes import file_size
from tensorlab._render.descriptions import operator_of
from tensorlab._render.formatting import plural
from tensorlab._runtime.firmware import format_of_array
from tensorlab._widgets.code import call
from tensorlab._widgets.history import Version
from tensorlab._widgets.outputs import Output

if TYPE_CHECKING:
    from tensorlab._widgets.state import InspectorState


class Writing:
    def __init__(self, state: "InspectorState") -> None:
        self._state = state
        graph = state.graph
        self.model_name = f"{PurePath(graph.name).stem}.edited.{graph.format}"
        """What stands beside Save."""
        self.budgets: dict[Version, tuple[int, str]] = {}
        """The bytes that a model was made to fit, and the button that did it."""

    @property
    def format(self) -> Format:
        """The one that Save would write."""
        return self._format_of(self.model_name)

    def _format_of(self, name: str) -> Format:
        if has_c_suffix(name):
            return format_of_array(self._state.graph, name)
        with suppress(TensorlabError):
            return format_for(name)
        return self._state.graph.format

    def set_model_name(self, name: str) -> None:
        self.model_name = name

    def save(self, output: Output) -> None:
        state, current = self._state, self._state.history.current

        def work() -> None:
            self._check_budget(current, self._format_of(str(output.name)))
            current.model.save(output.path)

        def finish(_: object) -> None:
            self._wrote(call(f"{current.variable}.save", str(output.name)), current, output)
            state.say(output.finish(self._details(current, output.path)))

        state.jobs.start("Saving", work, finish)

    def _details(self, version: Version, path: Path) -> str:
        if not has_c_suffix(path):
            return plural(path.stat().st_size, "byte")
        format, header = format_of_array(version.graph, path), path.with_suffix(".h").name
        beside = "" if path.suffix.lower().startswith(".h") else f", declared in {header}"
        return f"the {plural(file_size(version.graph, format), 'byte')} of the .{format}{beside}"

    def _check_budget(self, version: Version, format: Format) -> None:
        budget, button = self.budgets.get(version, (None, ""))
        if budget is not None and (size := file_size(version.graph, format)) > budget:
            raise ArgumentError(
                f"Nothing was written: as .{format} it takes {size:,} bytes, over its budget "
                f"of {budget:,}. Press {button} again, which now fits it to .{format}"
            )

    def export_stats(self, output: Output) -> None:
        current = self._state.history.current
        write_table(stats := current.model.stats(), output.path)
        table = call(f"{current.variable}.stats")
        self._wrote(call("tl.write_table", table, str(output.name)), current, output)
        self._state.say(output.finish(f"the statistics of {plural(len(stats), 'constant')}"))

    def dump(self, output: Output) -> None:
        state = self._state
        current, key = state.history.current, state.selected_key()
        if state.graph.tensor(key).is_constant:
            array, code = current.model[key], current.item(key)
        else:
            array, code = state.measurements.activation_array(key)
        state.dump_array(array, output)
        format, layout, scales = state.dump_options
        options = {"format": format, "layout": layout, "scales": None if scales else False}
        self._wrote(call(f"{code}.tl.dump", str(output.name), **options), current, output)

    def dump_vectors(self, output: Output, *, of_all: bool, format: str, rounding: str) -> None:
        """Golden vectors for the sample under Activations: of all layers, or the selected one."""
        state, current = self._state, self._state.history.current
        data, number = state.sources.require_data(), state.measurements.sample
        options: dict[str, Any] = {"format": format, "rounding": rounding}
        options["operators"] = None if of_all else self._selected_operator()
        options |= {"target": state.editing.chosen_target}

        def work() -> pd.DataFrame:
            inputs = data.sample(current.graph, number)
            return current.model.dump_vectors(output.path, inputs, **options)

        def finish(table: pd.DataFrame) -> None:
            inputs = state.measurements.sample_code(number)
            code = call(f"{current.variable}.dump_vectors", str(output.name), inputs, **options)
            self._wrote(code, current, output)
            written = int(table["file"].fillna("").astype(bool).sum())
            layers = plural(written, "operator")
            if written < len(table):
                layers += f" of {len(table):,}"
            state.say(output.finish(f"golden vectors of {layers}, for sample {number}"))

        state.jobs.start("Computing golden vectors", work, finish)

    def _selected_operator(self) -> int:
        key = self._state.selected_key()
        if key[0] or (at := operator_of(self._state.graph, key)) is None:
            raise ArgumentError("select a layer of the main subgraph, by its weight or its output")
        return at

    def _wrote(self, statement: str, version: Version, output: Output) -> None:
        # A download wrote nothing here, where a file of its name may well be the source.
        comment = "# Downloaded: " if output.hand_over else ""
        self._state.history.record(comment + statement, version)
        self._state.changed("code")
