// The heatmap's choice of rows and columns, and a slider for each dim that is on neither side.
import { h, setChildren } from "../shared/dom.js";

const MEANINGS = {
  O: "outputs",
  I: "inputs",
  C: "channels",
  H: "height",
  W: "width",
  D: "depth",
  N: "batch",
};

/** `outputs (O)`, or `H·W·I` for axes that are flattened into one side. */
function sideName({ dims }, axes) {
  const name = axes.map((axis) => dims[axis]).join("·");
  return Object.hasOwn(MEANINGS, name) ? `${MEANINGS[name]} (${name})` : name;
}

export const sideLabel = (frame, axes) =>
  sideName(frame, axes) + (axes.length > 1 ? ", flattened" : "");

export function axisControls(send) {
  const element = h("div", { class: "tl-heatmap-axes" });
  let built = null;

  function build(frame) {
    const { shape, dims, row_axes: rows, column_axes: columns } = frame;
    const long = shape.flatMap((size, axis) => (size > 1 ? [axis] : []));
    if (long.length < 2) return setChildren(element);
    const others = (axis) => long.filter((other) => other !== axis);

    const menu = (label, choices, chosen, pick) => {
      const options = choices.map((axes) =>
        h("option", { selected: `${axes}` === `${chosen}` }, sideName(frame, axes)),
      );
      const onchange = (event) => send("axes", pick(choices[event.target.selectedIndex]));
      return h("label", {}, label, h("select", { "aria-label": label, onchange }, options));
    };
    const withRows = ([axis]) => ({
      rows: [axis],
      columns: columns.length > 1 ? others(axis) : columns[0] === axis ? rows : columns,
    });
    const singles = (axes) => axes.map((axis) => [axis]);
    const rest = others(rows[0]);

    const index = [...frame.index];
    const slider = (axis) => {
      const readout = h("output", {}, index[axis]);
      const oninput = (event) => {
        readout.value = index[axis] = event.target.valueAsNumber;
        send("index", { index });
      };
      const range = { type: "range", min: 0, max: shape[axis] - 1, value: index[axis] };
      return h(
        "label",
        {},
        dims[axis],
        h("input", { ...range, "aria-label": dims[axis], oninput }),
        readout,
      );
    };

    setChildren(
      element,
      menu("Rows", singles(long), rows, withRows),
      menu("Columns", [...(rest.length > 1 ? [rest] : []), ...singles(rest)], columns, (axes) => ({
        rows,
        columns: axes,
      })),
      rest.filter((axis) => !columns.includes(axis)).map(slider),
    );
  }

  /** Rebuild only when the choices change, or a slider would vanish under the pointer. */
  function update(frame) {
    const form = JSON.stringify([frame.shape, frame.dims, frame.row_axes, frame.column_axes]);
    if (form !== built) build(frame);
    built = form;
  }
  return { element, update };
}
