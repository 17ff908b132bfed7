// What the charts that run along a model have in common: a mark per tensor, which can be
// hovered, clicked, and stepped through with the arrow keys.
import { clamp, h, onKeys, s, tooltip } from "./dom.js";
import { barsPath } from "./charts.js";

/**
 * Adds a caption and a chart host to `el`. After each `plot`, call `attach(chart, frame)`; the
 * frame has `count` marks and a `selected` one. `details(found)` turns the kernel's answer to
 * `describe` into a tooltip's rows, since names are too many to send along.
 */
export function series(el, send, details) {
  const caption = h("div", { class: "tl-caption" });
  const host = h("div", { class: "tl-chart tl-series" });
  const cursor = s("path", { class: "tl-cursor" });
  el.classList.add("tl-chart-box");
  el.append(caption, host);
  const tip = tooltip(el);
  let chart, frame, hovered;

  function column(mark) {
    const [from, to] = [chart.x(mark), chart.x(mark + 1)];
    const spare = Math.max(0, 3 - (to - from)) / 2;
    return barsPath([[from - spare, to + spare, chart.top, chart.bottom]]);
  }

  function markAt(event) {
    const { x, inside } = chart.locate(event);
    return inside ? clamp(Math.floor(x), 0, frame.count - 1) : null;
  }

  function leave() {
    hovered = null;
    tip.hide();
    cursor.setAttribute("d", "");
  }

  const select = (mark) =>
    mark != null && send("select", { mark: clamp(mark, 0, frame.count - 1) });
  host.addEventListener("pointerleave", leave);
  host.addEventListener("pointerdown", (event) => select(markAt(event)));
  host.addEventListener("pointermove", async (event) => {
    const mark = markAt(event);
    if (mark == null) return leave();
    hovered = event;
    cursor.setAttribute("d", column(mark));
    const found = await send("describe", { mark });
    if (found && hovered) tip.show(hovered, found.name, details(found));
  });
  onKeys(host, {
    ArrowLeft: () => select((frame.selected ?? 1) - 1),
    ArrowRight: () => select((frame.selected ?? -1) + 1),
  });

  function attach(...drawn) {
    [chart, frame] = drawn;
    const chosen = frame.selected == null ? "" : column(frame.selected);
    chart.marks.prepend(s("path", { d: chosen, fill: "var(--tl-accent)", opacity: 0.13 }), cursor);
  }
  return { caption, host, attach };
}

/** An x axis for `count` tensors in order, which has their `labels` where those are few. */
export function seriesAxis({ count, labels }, width, label) {
  const room = Math.floor((width - 70) / count / 6.2);
  if (!labels || (room < 12 && labels.some(({ length }) => length > room)))
    return { domain: [0, count], cells: true, label };
  function format(mark) {
    const text = labels[mark];
    if (text.length <= room) return text;
    return text.includes("…") ? `${text.slice(0, room - 1)}…` : `…${text.slice(1 - room)}`;
  }
  return { domain: [0, count], cells: true, label, ticks: [...labels.keys()], format };
}
