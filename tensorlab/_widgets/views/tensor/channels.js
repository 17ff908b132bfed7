import { defineView } from "../shared/link.js";
import { h, s, setChildren, tooltip } from "../shared/dom.js";
import { formatDecibels, formatNumber } from "../shared/format.js";
import {
  barEdges,
  barsPath,
  linear,
  linePath,
  paddedExtent,
  plot,
  sampleBadge,
  swatch,
  ticks,
} from "../shared/charts.js";

export default defineView("channels", ({ el }) => {
  const caption = h("div", { class: "tl-caption" });
  const host = h("div", { class: "tl-chart" });
  const cursor = s("path", { class: "tl-cursor" });
  el.classList.add("tl-chart-box");
  el.append(caption, host);
  const tip = tooltip(el);
  let frame, chart;

  /** A sample has gaps; each mark then reaches to the next. */
  const edges = (mark) => [frame.first[mark], frame.first[mark + 1] ?? frame.size].map(chart.x);

  function leave() {
    tip.hide();
    cursor.setAttribute("d", "");
  }

  host.addEventListener("pointermove", (event) => {
    const { x, inside } = chart.locate(event);
    const mark = frame.first.findLastIndex((first) => first <= x);
    if (!inside || mark < 0) return leave();
    const [first, last] = [
      frame.first[mark],
      Math.min(frame.first[mark] + frame.step, frame.size) - 1,
    ];
    cursor.setAttribute("d", barsPath([[...edges(mark), chart.top, chart.bottom]]));
    tip.show(event, `${frame.dim} ${first}${last > first ? ` to ${last}` : ""}`, [
      ["max", formatNumber(frame.high[mark])],
      ["min", formatNumber(frame.low[mark])],
      frame.sqnr && [last > first ? "worst SQNR" : "SQNR", formatDecibels(frame.sqnr[mark])],
    ]);
  });
  host.addEventListener("pointerleave", leave);

  return (next) => {
    frame = next;
    const { low, high, sqnr } = frame;
    const hasError = sqnr?.some(Number.isFinite);
    setChildren(
      caption,
      h("b", {}, "Channels"),
      sampleBadge(frame),
      frame.dead > 0 &&
        h("span", { class: "tl-badge", title: "Next to zero; their SQNR is left out" }, `${frame.dead} dead`),
      h("span", { class: "tl-spacer" }),
      swatch("var(--tl-series-1)", "min to max"),
      hasError && swatch("var(--tl-series-2)", "SQNR, dB"),
    );
    chart = plot(host, {
      x: { domain: [0, frame.size], cells: true, label: `channel (${frame.dim})` },
      y: { domain: paddedExtent([...low, ...high, 0]), label: "real value" },
      margin: { right: hasError ? 28 : 0 },
    });
    const bars = Array.from(low, (_, mark) => [
      ...barEdges(...edges(mark), 14),
      chart.y(low[mark]) + 0.75,
      chart.y(high[mark]) - 0.75,
    ]);
    chart.marks.append(
      cursor,
      s("path", { d: barsPath(bars), fill: "var(--tl-series-1)", opacity: hasError ? 0.4 : 0.9 }),
    );
    if (hasError) drawError(chart, sqnr, (mark) => (edges(mark)[0] + edges(mark)[1]) / 2);
  };
});

function drawError({ marks, right, top, bottom }, sqnr, middle) {
  const domain = paddedExtent(sqnr, 0.25);
  const y = linear(domain, [bottom, top]);
  const points = Array.from(sqnr, (value, mark) => [middle(mark), y(value)]);
  const color = "var(--tl-series-2)";
  // A line of no length with round caps is a dot, and one path holds any number of them.
  const dots = points
    .filter(([, at]) => Number.isFinite(at))
    .map((point) => `${linePath([point])}h0`);
  marks.append(
    s("path", {
      d: dots.join(""),
      stroke: color,
      "stroke-width": dots.length > 80 ? 2.4 : 4.4,
      "stroke-linecap": "round",
    }),
    s(
      "g",
      { class: "tl-axes" },
      ticks(domain, 4).map((tick) =>
        s("text", { x: right + 5, y: y(tick) + 3.5, style: `fill: ${color}` }, formatNumber(tick)),
      ),
    ),
  );
}
