import { defineView } from "../shared/link.js";
import { clamp, h, s, setChildren } from "../shared/dom.js";
import { formatNumber, formatShape, formatShare } from "../shared/format.js";
import { barEdges, barsPath, formatTick, paddedExtent, plot, swatch } from "../shared/charts.js";
import { picture } from "../shared/reports.js";
import { series, seriesAxis } from "../shared/series.js";

const MASK = 1e30; // attention masks lie beyond this, and would flatten everything else

export default defineView("activations", ({ el, send }) => {
  const { caption, host, attach } = series(el, send, (found) => [
    found.operator && ["operator", found.operator],
    ["type", `${found.dtype} ${formatShape(found.shape)}`],
    ...["max", "mean", "min", "std"].map((name) => [name, formatNumber(found[name])]),
    ["zeros", formatShare(found.zeros / found.count)],
  ]);

  return (frame) => {
    const { min, max, mean, std } = frame;
    const { axis, warp } = valueAxis([...min, ...max].filter((value) => Math.abs(value) < MASK));
    setChildren(
      caption,
      picture(frame.picture),
      h("b", {}, `Range of each activation for sample ${frame.sample}`),
      frame.name,
      frame.kernels === "simulated" &&
        h(
          "span",
          {
            class: "tl-badge",
            title: "LiteRT has no kernels for this quantization, so it is computed in float",
          },
          "simulated",
        ),
      h("span", { class: "tl-spacer" }),
      swatch("color-mix(in srgb, var(--tl-series-1) 40%, transparent)", "min to max"),
      swatch("var(--tl-series-1)", "mean ± std"),
    );
    const chart = plot(host, {
      x: seriesAxis(frame, host.clientWidth, "tensor, in the order of execution"),
      y: axis,
    });
    const y = (value) => clamp(chart.y(warp(value)), chart.top, chart.bottom);
    const bars = (low, high) =>
      barsPath(
        Array.from(min, (_, at) => [
          ...barEdges(chart.x(at), chart.x(at + 1), 30),
          y(low(at)) + 0.5,
          y(high(at)) - 0.5,
        ]),
      );
    chart.marks.append(
      s("path", {
        d: bars(
          (at) => min[at],
          (at) => max[at],
        ),
        fill: "var(--tl-series-1)",
        opacity: 0.4,
      }),
      s("path", {
        d: bars(
          (at) => Math.max(mean[at] - std[at], min[at]),
          (at) => Math.min(mean[at] + std[at], max[at]),
        ),
        fill: "var(--tl-series-1)",
      }),
    );
    attach(chart, frame);
  };
});

/** Linear, unless a few ranges dwarf the rest; then logarithmic on both sides of zero. */
function valueAxis(ends) {
  const sizes = ends
    .map(Math.abs)
    .filter(Boolean)
    .sort((a, b) => a - b);
  const usual = sizes[sizes.length >> 1];
  if (!(sizes.at(-1) > 40 * usual)) {
    return {
      axis: { domain: paddedExtent([...ends, 0]), label: "real value" },
      warp: (value) => value,
    };
  }
  const unit = 10 ** Math.floor(Math.log10(usual) - 0.5);
  const warp = (value) => Math.asinh(value / unit);
  const domain = paddedExtent([...ends, 0].map(warp), 0.03);
  const stride = Math.ceil((domain[1] - domain[0]) / 24);
  const powers = Array.from({ length: 30 }, (_, at) => warp(unit * 10 ** (stride * at + 1)));
  const ticks = [0, ...powers, ...powers.map((tick) => -tick)].filter(
    (tick) => tick >= domain[0] && tick <= domain[1],
  );
  const format = (tick) => formatTick(Number((Math.sinh(tick) * unit).toPrecision(1)));
  return { axis: { domain, ticks, format, label: "real value (log scale)" }, warp };
}
