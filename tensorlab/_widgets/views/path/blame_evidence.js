// A suspect's values under its grid, and its channels beside the grid's step.
import { h, s, setChildren } from "../shared/dom.js";
import { formatNumber, formatShort } from "../shared/format.js";
import { barEdges, barsPath, paddedExtent, plot, swatch } from "../shared/charts.js";

export function drawEvidence(box, evidence) {
  if (!evidence) return setChildren(box);
  const { grid, peaks, step } = evidence;
  const chart = (title, legend) => {
    const host = h("div", { class: "tl-chart" });
    const key = legend && swatch("var(--tl-series-2)", legend);
    const caption = h("div", { class: "tl-caption", title: legend }, h("b", {}, title), key);
    return [h("div", { class: "tl-chart-box" }, caption, host), host];
  };
  const [values, valuesHost] = chart("Float values", grid?.note);
  const [channels, channelsHost] = chart("Channels", step && "one step");
  const hasChannels = peaks.length > 1 && peaks.at(-1) > 0;
  setChildren(box, values, hasChannels && channels);
  drawValues(valuesHost, evidence);
  if (hasChannels) drawPeaks(channelsHost, evidence);
}

/** Counts are logarithmic, as a few values can set a range. The axis covers the grid too. */
function drawValues(host, { bins: { low, high, counts }, grid }) {
  const decades = Math.log10(Math.max(...counts, 10));
  const powers = (decades < 3 ? [0, 1, 2] : [0, 2, 4]).filter((power) => power <= decades);
  const { marks, x, y, top, bottom } = plot(host, {
    x: { domain: paddedExtent([low, high, grid?.low, grid?.high], 0.03), label: "real value" },
    y: { domain: [-0.4, decades * 1.14], ticks: powers, format: (power) => formatShort(10 ** power), label: "count" },
    margin: { left: 42, right: 4 },
  });
  if (grid) {
    const [from, to] = [x(grid.low), x(grid.high)];
    const isSparse = grid.values.length && (to - from) / grid.values.length >= 4;
    const lines = Array.from(isSparse ? grid.values : [grid.low, grid.high], (value) => `M${x(value).toFixed(1)} ${top}V${bottom}`);
    marks.append(
      s("path", { d: barsPath([[from, to, top, bottom]]), fill: "var(--tl-series-2)", opacity: 0.12 }),
      s("path", { class: "tl-blame-grid", d: lines.join(""), stroke: "var(--tl-series-2)", opacity: 0.7 }),
    );
  }
  const edge = (bin) => x(low + ((high - low) * bin) / counts.length);
  const bars = Array.from(counts, (count, bin) =>
    count ? [...barEdges(edge(bin), edge(bin + 1)), bottom, y(Math.log10(count))] : null,
  );
  marks.append(s("path", { class: "tl-blame-bars", d: barsPath(bars), fill: "var(--tl-series-1)" }));
}

function drawPeaks(host, { peaks, step }) {
  const most = Math.log10(peaks.at(-1));
  const least = Math.log10(Math.min(peaks.find(Boolean), step || Infinity));
  const domain = [Math.max(Math.min(least, most - 1), most - 6) - 0.3, most + 0.15];
  const stride = domain[1] - domain[0] > 4 ? 2 : 1;
  const ticks = [];
  for (let power = Math.floor(domain[1]); power >= domain[0]; power -= stride) ticks.push(power);
  const { marks, x, y, bottom, left, right } = plot(host, {
    x: { domain: [0, peaks.length], ticks: [], label: "from the smallest to the largest" },
    y: { domain, ticks, format: (power) => formatNumber(10 ** power), label: "magnitude" },
    margin: { left: 50, right: 4 },
  });
  const height = (value) => Math.min(y(Math.log10(value)), bottom);
  const bars = Array.from(peaks, (peak, at) => [...barEdges(x(at), x(at + 1)), bottom, height(peak)]);
  marks.append(s("path", { d: barsPath(bars), fill: "var(--tl-series-1)" }));
  if (step)
    marks.append(s("path", { d: `M${left} ${height(step)}H${right}`, stroke: "var(--tl-series-2)", "stroke-width": 2 }));
}
