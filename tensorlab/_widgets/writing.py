"""Save, Export and Dump."""

from contextlib import suppress
from pathlib import PurePath
from typing import TYPE_CHECKING

from tensorlab._api.tables import write_table
from tensorlab._core.dtypes import Format
from tensorlab._core.errors import TensorlabError
from tensorlab._formats.flatbuffer.writer import format_for
from tensorlab._render.formatting import plural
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

    @property
    def format(self) -> Format:
        """The one that Save would write."""
        return self._format_of(self.model_name)

    def _format_of(self, name: str) -> Format:
        with suppress(TensorlabError):
            return format_for(name)
        return self._state.graph.format

    def set_model_name(self, name: str) -> None:
        self.model_name = name

    def save(self, output: Output) -> None:
        state, current = self._state, self._state.history.current

        def work() -> None:
            state.planning.check_budget(current, self._format_of(str(output.name)))
            current.model.save(output.path)

        def finish(_: object) -> None:
            self._wrote(call(f"{current.variable}.save", str(output.name)), current, output)
            state.say(output.finish(plural(output.path.stat().st_size, "byte")))

        state.jobs.start("Saving", work, finish)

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

    def _wrote(self, statement: str, version: Version, output: Output) -> None:
        # A download wrote nothing here, where a file of its name may well be the source.
        comment = "# Downloaded: " if output.hand_over else ""
        self._state.history.record(comment + statement, version)
        self._state.changed("code")
