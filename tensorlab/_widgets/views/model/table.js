// A virtualized table: a tall, empty scroller in which only the rows near the viewport exist.
import { defineView } from "../shared/link.js";
import { clamp, h, nameLabel, onKeys, s, setChildren, typeChip } from "../shared/dom.js";
import {
  formatBytes,
  formatCount,
  formatNumber,
  formatShape,
  formatShare,
} from "../shared/format.js";
import { barsPath } from "../shared/charts.js";

const ROW = 26; // pixels, as in table.css
const SPARE_ROWS = 10; // above and below the viewport

const measure = (name) => (row) => (row[name] == null ? "" : formatNumber(row[name], 3));

const COLUMNS = [
  {
    name: "id",
    title: "#",
    cell: (row, frame) => (frame.subgraphs > 1 ? row.key.join(":") : row.key[1]),
  },
  { name: "name", title: "Name", cell: (row) => [nameLabel(row.name, row.label), flaw(row)] },
  { name: "dtype", title: "Type", cell: (row) => typeChip(row.dtype) },
  { name: "shape", title: "Shape", cell: shapeCell, numeric: true },
  { name: "role", title: "Role", cell: (row) => row.role },
  { name: "nbytes", title: "Size", cell: (row) => formatBytes(row.nbytes), numeric: true },
  { name: "spark", title: "Values", cell: (row) => sparkline(row.spark), fixed: true },
  { name: "min", title: "Min", cell: measure("min") },
  { name: "max", title: "Max", cell: measure("max"), numeric: true },
  { name: "std", title: "Std", cell: measure("std"), numeric: true },
  {
    name: "zeros",
    title: "Zeros",
    cell: (row) => (row.zeros == null ? "" : formatShare(row.zeros / row.count)),
    numeric: true,
  },
];

export default defineView("table", ({ el, send }) => {
  const head = h("div", { class: "tl-table-head tl-table-line", role: "row" });
  const rows = h("div", { class: "tl-table-rows" });
  const scroller = h(
    "div",
    { class: "tl-table-scroller", role: "grid", "aria-label": "Tensors" },
    head,
    rows,
  );
  el.append(scroller);
  const drawn = new Map();
  let frame;
  let cursor = null; // the selected row, ahead of the kernel's answer
  let waiting = null;

  const pageSize = () => Math.floor(scroller.clientHeight / ROW) - 1;

  function askForRows() {
    const top = Math.floor(scroller.scrollTop / ROW);
    const [from, to] = [Math.max(top - 2, 0), Math.min(top + pageSize() + 3, frame.total)];
    if (from < frame.first || to > frame.first + frame.rows.length) {
      send("window", { first: Math.max(top - SPARE_ROWS, 0), count: pageSize() + 2 * SPARE_ROWS });
    }
  }

  function reveal(row) {
    const [latest, earliest] = [row * ROW, (row + 2) * ROW - scroller.clientHeight];
    const nearest = clamp(scroller.scrollTop, earliest, latest);
    scroller.scrollTop =
      Math.abs(nearest - scroller.scrollTop) > 2 * ROW ? (earliest + latest) / 2 : nearest;
  }

  function select(row) {
    cursor = clamp(row, 0, frame.total - 1);
    reveal(cursor);
    markCursor();
    const mine = (waiting = send("select", { row: cursor }));
    mine.then(() => mine === waiting && (waiting = null));
  }

  function heading({ name, title, numeric, fixed }) {
    const [by, descending] = frame.sort;
    const onclick = () =>
      send("sort", { by: name, descending: by === name ? !descending : !!numeric });
    const order = by === name ? (descending ? "descending" : "ascending") : null;
    const count =
      frame.total < frame.unfiltered
        ? `${formatCount(frame.total)} of ${formatCount(frame.unfiltered)}`
        : formatCount(frame.total);
    return h(
      "div",
      { "data-column": name, role: "columnheader", "aria-sort": order },
      fixed ? title : h("button", { onclick }, title),
      name === "name" && h("span", { class: "tl-table-count" }, count),
    );
  }

  function line(row, offset) {
    const at = frame.first + offset;
    const attributes = {
      class: `tl-table-line${row.constant ? "" : " tl-table-computed"}`,
      role: "row",
      "data-row": at,
      style: `top: ${at * ROW}px`,
      onpointerdown: (event) => event.button || select(at),
    };
    return h(
      "div",
      attributes,
      COLUMNS.map(({ name, cell }) =>
        h("div", { "data-column": name, role: "gridcell" }, cell(row, frame)),
      ),
    );
  }

  /** Rows that have not changed stay in place: most frames only move the selection. */
  function showRows() {
    const wanted = new Map(
      frame.rows.map((row, offset) => [JSON.stringify([frame.first + offset, row]), offset]),
    );
    for (const [identity, element] of drawn) {
      if (wanted.has(identity)) continue;
      element.remove();
      drawn.delete(identity);
    }
    let previous = null;
    for (const [identity, offset] of wanted) {
      if (!drawn.has(identity)) {
        drawn.set(identity, line(frame.rows[offset], offset));
        rows.insertBefore(drawn.get(identity), previous ? previous.nextSibling : rows.firstChild);
      }
      previous = drawn.get(identity);
    }
    markCursor();
  }

  function markCursor() {
    for (const line of rows.children) line.ariaSelected = Number(line.dataset.row) === cursor;
  }

  scroller.addEventListener("scroll", () => frame && askForRows(), { passive: true });
  // A row can be replaced when the answer comes, and would take a pending focus with it.
  scroller.addEventListener("pointerdown", () => scroller.focus({ preventScroll: true }), {
    capture: true,
  });
  onKeys(scroller, {
    ArrowDown: () => select((cursor ?? -1) + 1),
    ArrowUp: () => select((cursor ?? 1) - 1),
    PageDown: () => select((cursor ?? 0) + pageSize()),
    PageUp: () => select((cursor ?? 0) - pageSize()),
    Home: () => select(0),
    End: () => select(Infinity),
  });

  return (next) => {
    const [isNew, before] = [next !== frame, frame];
    frame = next;
    if (!waiting) cursor = frame.selected;
    const form = (shown) => `${shown?.sort},${shown?.total},${shown?.unfiltered}`;
    if (form(before) !== form(frame)) setChildren(head, COLUMNS.map(heading));
    scroller.ariaRowCount = frame.total;
    rows.style.height = `${frame.total * ROW}px`;
    showRows();
    if (isNew && !waiting && frame.scroll_to != null) reveal(frame.scroll_to);
    askForRows();
  };
});

function shapeCell({ shape, layout }) {
  const named = /[^?]/.test(layout);
  return h(
    "span",
    { title: formatShape(shape) },
    formatShape(shape),
    named && h("small", {}, layout),
  );
}

function flaw({ fault, nans, infs }) {
  const word = fault ? "damaged" : nans ? "NaN" : infs ? "∞" : null;
  const title = fault ?? `${nans} NaN, ${infs} infinite`;
  return word && h("span", { class: "tl-chip", style: "--tint: var(--tl-bad)", title }, word);
}

function sparkline(heights) {
  const width = 72 / heights.length;
  const bars = heights.map((height, at) =>
    height ? [at * width, (at + 1) * width - 0.6, 16, 15.3 - height * 0.153] : null,
  );
  return (
    heights.length > 0 && s("svg", { width: 72, height: 16 }, s("path", { d: barsPath(bars) }))
  );
}
