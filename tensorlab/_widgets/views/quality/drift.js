import { defineView } from "../shared/link.js";
import { clamp, h, s, setChildren } from "../shared/dom.js";
import { formatDecibels, formatNumber, formatShare, plural } from "../shared/format.js";
import { barEdges, barsPath, linePath, paddedExtent, plot, swatch } from "../shared/charts.js";
import { series, seriesAxis } from "../shared/series.js";

const CEILING = 90; // dB; beyond this lies only the rounding of floats

export default defineView("drift", ({ el, send }) => {
  const { caption, host, attach } = series(el, send, (found) => [
    found.operator && ["operator", found.operator],
    ["SQNR", formatDecibels(found.sqnr)],
    found.added_sqnr != null && ["this layer alone", formatDecibels(found.added_sqnr)],
    ["max error", formatNumber(found.max_error)],
    ["cosine", formatNumber(found.cosine, 6)],
    found.saturation != null && ["saturated", formatShare(found.saturation)],
  ]);

  const worstLine = h("div", { class: "tl-caption tl-drift-worst" });
  caption.after(worstLine);

  return (frame) => {
    setChildren(
      worstLine,
      frame.worst && [
        frame.weights_only ? "The worst weight is" : "Most error is added by",
        h("button", { class: "tl-small-button", title: "Select it", onclick: () => send("worst") }, frame.worst.label),
        `which alone has ${formatDecibels(frame.worst.sqnr)}`,
      ],
    );
    const { sqnr, added_sqnr: added, output, weights_only: isWeights } = frame;
    setChildren(
      caption,
      h("b", {}, `Error against the ${frame.against}`),
      output &&
        h(
          "span",
          { class: "tl-outcome-figure" },
          "output ",
          h("b", {}, formatDecibels(output.sqnr)),
        ),
      output?.top1 != null &&
        h(
          "span",
          { class: "tl-outcome-figure" },
          "same top-1 ",
          h("b", {}, formatShare(output.top1)),
        ),
      frame.unmatched > 0 &&
        h(
          "span",
          { class: "tl-badge", title: "tl.compare lists them" },
          `${plural(frame.unmatched, "tensor")} unmatched`,
        ),
      h("span", { class: "tl-spacer" }),
      !isWeights && [
        swatch("var(--tl-series-1)", "so far"),
        swatch("var(--tl-series-2)", "added here"),
      ],
    );
    // Lower SQNR is drawn higher, so that a taller mark is always a larger error.
    const [worst, best] = paddedExtent(
      [...sqnr, ...added].filter((value) => value < CEILING),
      0.18,
    );
    const label = isWeights ? "weight" : "tensor, in the order of execution";
    const chart = plot(host, {
      x: seriesAxis(frame, host.clientWidth, label),
      y: { domain: [best, worst], label: "SQNR, dB (worse →)" },
    });
    const y = (value) => clamp(chart.y(value), chart.top, chart.bottom);
    const bars = Array.from(isWeights ? sqnr : added, (value, at) => [
      ...barEdges(chart.x(at), chart.x(at + 1), 30),
      chart.bottom,
      y(value),
    ]);
    chart.marks.append(s("path", { d: barsPath(bars), fill: "var(--tl-series-2)", opacity: 0.85 }));
    if (!isWeights)
      drawLine(
        chart,
        Array.from(sqnr, (value, at) => [chart.x(at + 0.5), y(value)]),
      );
    attach(chart, frame);
  };
});

function drawLine({ marks }, points) {
  const color = "var(--tl-series-1)";
  const dots = points.length > 80 ? [] : points.filter(([, y]) => Number.isFinite(y));
  marks.append(
    s("path", {
      d: linePath(points),
      fill: "none",
      stroke: color,
      "stroke-width": dots.length ? 2 : 1.25,
      "stroke-linejoin": "round",
    }),
    ...dots.map(([cx, cy]) =>
      s("circle", { cx, cy, r: 3, fill: "var(--tl-bg)", stroke: color, "stroke-width": 1.75 }),
    ),
  );
}
