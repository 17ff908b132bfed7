// Up to three panes on one window. The kernel sends the window's cells; until they arrive, the
// cells at hand are moved and stretched, so that panning and zooming never wait.
import { defineView } from "../shared/link.js";
import { clamp, h, onKeys, setChildren, tooltip } from "../shared/dom.js";
import { formatCount, formatNumber } from "../shared/format.js";
import { plot, sampleBadge } from "../shared/charts.js";
import { paintPane, paletteOf } from "./heatmap_paint.js";
import { axisControls, sideLabel } from "./heatmap_axes.js";

const LARGEST_CELL = { rows: 26, columns: 64 }; // pixels: room for a number
const SIDES = ["rows", "columns"];

export default defineView("heatmap", ({ el, send, redraw }) => {
  const axes = axisControls(send);
  const remark = h("span", { class: "tl-heatmap-remark" });
  const panesBox = h("div", {
    class: "tl-heatmap-panes",
    "aria-label": "Heatmap: arrows pan, + and - zoom",
  });
  const button = (label, title, onclick) =>
    h("button", { class: "tl-small-button", title, onclick }, label);
  const zoomButtons = h(
    "span",
    { class: "tl-heatmap-zoom" },
    button("−", "Zoom out", () => zoom(2)),
    button("+", "Zoom in; or double-click, or click and scroll", () => zoom(0.5)),
    button("Fit", "Show everything", () => zoom(Infinity)),
  );
  el.append(h("div", { class: "tl-heatmap-bar" }, axes.element, remark, zoomButtons), panesBox);
  const tip = tooltip(el);

  let frame,
    exactFrame,
    view,
    panes = [];
  let grabbed = null;
  let hovered = null;

  function move(next) {
    for (const [at, side] of SIDES.entries()) {
      const span = Math.min(next[side][1] - next[side][0], frame.extent[at]);
      const start = clamp(next[side][0], 0, frame.extent[at] - span);
      view[side] = [start, start + span];
    }
    leave();
    send("window", view);
    redraw();
  }

  /** Scale the window around a point. A side stops shrinking once its cells can hold a number. */
  function zoom(factor, around = {}) {
    const { left, right, top, bottom } = panes[0].chart;
    const pixels = { rows: bottom - top, columns: right - left };
    const scaled = SIDES.map((side, at) => {
      const [start, stop] = view[side];
      const least = Math.min(frame.extent[at], pixels[side] / LARGEST_CELL[side]);
      const span = clamp((stop - start) * factor, least, frame.extent[at]);
      const pivot = around[side] ?? (start + stop) / 2;
      const first = pivot - ((pivot - start) / (stop - start)) * span;
      return [side, [first, first + span]];
    });
    move(Object.fromEntries(scaled));
  }

  function pan(down, across, from = view) {
    const shift = ([start, stop], share) =>
      [start, stop].map((end) => end + share * (stop - start));
    move({ rows: shift(from.rows, down), columns: shift(from.columns, across) });
  }

  function locate(event) {
    const at = panes.findIndex(({ chart }) => chart?.locate(event).inside);
    if (at < 0) return null;
    const { x, y } = panes[at].chart.locate(event);
    return { pane: at, rows: y, columns: x };
  }

  function leave() {
    hovered = null;
    tip.hide();
  }

  async function hover(event) {
    const place = locate(event);
    if (!place || frame.draft) return leave();
    const cell = { pane: place.pane };
    for (const [at, side] of SIDES.entries()) {
      const [start, stop] = frame[side];
      const step = frame.step[at];
      const first = start + Math.floor((clamp(place[side], start, stop - 1) - start) / step) * step;
      cell[side] = [first, Math.min(first + step, stop)];
    }
    hovered = event;
    const found = await send("probe", cell);
    if (found && hovered)
      tip.show(hovered, indexText(frame, found.index), probeRows(frame, found, cell));
  }

  panesBox.addEventListener("pointerdown", (event) => {
    if (event.button || !locate(event)) return;
    grabbed = { x: event.clientX, y: event.clientY, view: { ...view } };
    panesBox.setPointerCapture(event.pointerId);
  });
  panesBox.addEventListener("pointermove", (event) => {
    if (!grabbed) return hover(event);
    const { left, right, top, bottom } = panes[0].chart;
    pan(
      (grabbed.y - event.clientY) / (bottom - top),
      (grabbed.x - event.clientX) / (right - left),
      grabbed.view,
    );
  });
  panesBox.addEventListener("lostpointercapture", () => (grabbed = null));
  panesBox.addEventListener("pointerleave", leave);
  panesBox.addEventListener("dblclick", (event) =>
    zoom(event.shiftKey ? 3 : 1 / 3, locate(event) ?? {}),
  );
  panesBox.addEventListener(
    "wheel",
    (event) => {
      // The wheel scrolls the notebook, unless the user has turned to the heatmap or is pinching.
      const place = locate(event);
      if (!place || !(event.ctrlKey || panesBox.getRootNode().activeElement === panesBox)) return;
      event.preventDefault();
      zoom(Math.exp(clamp(event.deltaY, -60, 60) / 150), place);
    },
    { passive: false },
  );
  onKeys(panesBox, {
    ArrowUp: () => pan(-0.2, 0),
    ArrowDown: () => pan(0.2, 0),
    ArrowLeft: () => pan(0, -0.2),
    ArrowRight: () => pan(0, 0.2),
    "+": () => zoom(0.5),
    "=": () => zoom(0.5),
    "-": () => zoom(2),
    0: () => zoom(Infinity),
  });

  return (next) => {
    if (next.plane !== frame?.plane) {
      view = { rows: next.rows, columns: next.columns };
      exactFrame = null;
      leave();
    }
    frame = next;
    if (!frame.draft) exactFrame = frame;
    axes.update(frame);
    setChildren(remark, sampleBadge(frame), h("span", {}, poolingText(frame)));
    if (panes.length !== frame.panes.length) {
      panes = frame.panes.map(newPane);
      setChildren(
        panesBox,
        panes.map((pane) => pane.element),
      );
    }
    // What is known exactly covers the sample that fills in around it.
    const layers = frame.draft && exactFrame ? [frame, exactFrame] : [frame];
    panes.forEach((pane, at) => drawPane(pane, at, layers, view));
  };
});

function newPane() {
  const [caption, host, canvas] = [
    h("div", { class: "tl-caption" }),
    h("div", { class: "tl-chart" }),
    h("canvas"),
  ];
  return { caption, host, canvas, element: h("div", { class: "tl-heatmap-pane" }, caption, host) };
}

function drawPane(pane, at, layers, view) {
  const frame = layers.at(-1);
  const palette = paletteOf(frame, at, pane.host);
  setChildren(
    pane.caption,
    h("b", {}, frame.panes[at].title),
    h("span", { class: "tl-spacer" }),
    palette.legend,
  );
  const hasRows = frame.row_axes.length > 0;
  const left = at ? 0 : 52;
  pane.chart = plot(pane.host, {
    x: { domain: view.columns, cells: true, label: sideLabel(frame, frame.column_axes) },
    y: {
      domain: view.rows.toReversed(),
      cells: true,
      label: at ? null : sideLabel(frame, frame.row_axes),
      ticks: hasRows && !at ? null : [],
    },
    margin: { top: 1, left, right: spareWidth(frame, pane.host, left) },
    grid: false,
  });
  pane.host.prepend(pane.canvas);
  paintPane(pane.canvas, pane.chart, layers, at, palette);
}

/** A picture keeps its proportions; any other plane fills the pane. */
function spareWidth({ dims, row_axes: rows, column_axes: columns, extent }, host, left) {
  const isPicture = [...rows, ...columns].map((axis) => dims[axis]).join() === "H,W";
  const width = ((host.clientHeight - 35) * extent[1]) / extent[0];
  return isPicture ? Math.max(0, host.clientWidth - left - Math.max(width, 120)) : 0;
}

function poolingText({ step }) {
  return step[0] * step[1] > 1
    ? `each cell: the largest of ${step.map(formatCount).join(" × ")} values`
    : "";
}

const indexText = ({ dims }, index) =>
  index.map((at, axis) => `${dims[axis]} ${at}`).join(", ") || "scalar";

function probeRows({ panes }, { values }, { rows, columns }) {
  const pooled = (rows[1] - rows[0]) * (columns[1] - columns[0]);
  const lines = values.flatMap(({ stored, real, dtype, scale, zero_point: zeroPoint }, at) => {
    const whose = values.length > 1 ? `${panes[at].title}, ` : "";
    return [
      [`${whose}stored (${dtype})`, stored],
      [`${whose}real`, real],
      scale && [`${whose}scale`, scale],
      scale && [`${whose}zero point`, zeroPoint],
    ];
  });
  if (values.length > 1) lines.push(["Error", formatNumber(values[1].real - values[0].real)]);
  return [...lines, pooled > 1 && ["largest of", `${formatCount(pooled)} values`]];
}
