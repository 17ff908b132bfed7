import { defineView } from "../shared/link.js";
import { clamp, h, s, setChildren } from "../shared/dom.js";
import { formatBytes, formatCount, formatDecibels } from "../shared/format.js";
import { barsPath, linePath, paddedExtent, plot, swatch, ticks } from "../shared/charts.js";

const CEILING = 130; // dB; beyond this lies only the rounding of floats

export default defineView("frontier", ({ el, send }) => {
  const caption = h("div", { class: "tl-caption" });
  const host = h("div", { class: "tl-chart" });
  el.classList.add("tl-chart-box");
  el.append(caption, host);
  let chart;

  const drag = (event) =>
    host.hasPointerCapture(event.pointerId) &&
    send("budget", { nbytes: Math.exp(chart.locate(event).x) });
  host.addEventListener("pointermove", drag);
  host.addEventListener("pointerdown", (event) => {
    host.setPointerCapture(event.pointerId);
    drag(event);
  });

  return ({ nbytes, sqnr, budget, basis }) => {
    const chosen = nbytes.findLastIndex((size) => size <= budget);
    const outcome = (label, value) =>
      h(
        "span",
        { class: "tl-outcome-figure", "data-figure": label },
        `${label} `,
        h("b", {}, value),
      );
    setChildren(
      caption,
      h("b", {}, "Size against error"),
      outcome("budget", `${formatCount(budget)} bytes`),
      outcome("predicted", formatDecibels(sqnr[chosen])),
      basis && h("span", { class: "tl-badge", title: basis }, basis),
      h("span", { class: "tl-spacer" }),
      swatch("var(--tl-series-1)", "best mix of schemes"),
    );
    chart = plot(host, {
      x: sizeAxis(nbytes, host.clientWidth),
      y: {
        domain: paddedExtent(
          sqnr.filter((value) => value < CEILING),
          0.12,
        ),
        label: "output SQNR, dB",
      },
    });
    const x = (size) => Math.min(chart.x(Math.log(size)), chart.right);
    const points = Array.from(nbytes, (size, at) => [
      x(size),
      clamp(chart.y(sqnr[at]), chart.top, chart.bottom),
    ]);
    // A budget between two plans buys the smaller one, so the line is a staircase.
    const stairs = linePath(
      points.flatMap(([px, py], at) => [
        [px, py],
        [points[at + 1]?.[0] ?? chart.right, py],
      ]),
    );
    chart.marks.append(
      s("path", { class: "tl-frontier-area", d: `${stairs}V${chart.bottom}H${points[0][0]}Z` }),
      s("path", { class: "tl-frontier-line", d: stairs }),
      ...(points.length > 60 ? [] : points).map(([cx, cy]) =>
        s("circle", { cx, cy, r: 2.5, fill: "var(--tl-series-1)" }),
      ),
      s("path", {
        class: "tl-frontier-over",
        d: barsPath([[x(budget), chart.right + 1, chart.top - 3, chart.bottom - 0.5]]),
      }),
      s("path", { class: "tl-frontier-budget", d: `M${x(budget)} ${chart.top}V${chart.bottom}` }),
      s("circle", {
        class: "tl-frontier-chosen",
        cx: points[chosen][0],
        cy: points[chosen][1],
        r: 5,
      }),
    );
    if (sqnr.at(-1) === Infinity) {
      // No error at all has no place on the axis, so the top edge must not be read as a number.
      const place = { x: points.at(-1)[0] - 8, y: chart.top + 4, "text-anchor": "end" };
      chart.marks.append(s("g", { class: "tl-axes" }, s("text", place, "exact")));
    }
  };
});

/** Logarithmic, since the choices that matter crowd at the small end. */
function sizeAxis(nbytes, width) {
  const domain = paddedExtent([Math.log(nbytes[0]), Math.log(nbytes.at(-1))], 0.03);
  const round = [];
  for (const size of ticks(domain.map(Math.exp), 30)
    .filter((size) => size > 0)
    .map(Math.log)) {
    if (!round.length || ((size - round.at(-1)) / (domain[1] - domain[0])) * width > 80)
      round.push(size);
  }
  return {
    domain,
    ticks: round,
    format: (size) => formatBytes(Math.exp(size)),
    label: "size of the saved file (log scale)",
  };
}
