import { defineView } from "../shared/link.js";
import { clamp, h, onKeys, s, setChildren, tooltip } from "../shared/dom.js";
import { formatCount, formatNumber, formatShare, formatShort } from "../shared/format.js";
import { barEdges, barsPath, paddedExtent, plot, sampleBadge, swatch } from "../shared/charts.js";

export default defineView("histogram", ({ el, send, redraw }) => {
  const caption = h("div", { class: "tl-caption" });
  const host = h("div", { class: "tl-chart" });
  const handles = ["Lower", "Upper"].map(newHandle);
  const logButton = h(
    "button",
    { class: "tl-small-button", title: "Logarithmic counts", onclick: toggleLog },
    "log",
  );
  el.classList.add("tl-chart-box");
  el.append(caption, host, ...handles);
  const tip = tooltip(el);

  let frame, chart;
  let isLog = false;
  let dragged = null; // the bounds under the pointer, which frames lag behind

  const bounds = () => dragged ?? frame.clip ?? frame.range;

  function toggleLog() {
    isLog = !isLog;
    redraw();
  }

  /** Symmetric codes have one bound for both signs, so there the other handle follows. */
  function moved(side, value) {
    const [low, high] = frame.range;
    const gap = (high - low) / 200;
    const next = [...bounds()];
    next[side] = side ? clamp(value, next[0] + gap, high) : clamp(value, low, next[1] - gap);
    if (frame.mirrored && low < 0 && high > 0) {
      const size = Math.max(side ? next[1] : -next[0], gap);
      next.splice(0, 2, Math.max(-size, low), Math.min(size, high));
    }
    return next.map((bound) => Number(bound.toPrecision(5)));
  }

  function newHandle(label, side) {
    const title = "Drag to clip the values";
    const handle = h("div", {
      class: "tl-clip-handle",
      role: "slider",
      "aria-label": `${label} clip bound`,
      title,
    });
    const nudge = (share) => () =>
      send("clip", {
        bounds: moved(side, bounds()[side] + share * (frame.range[1] - frame.range[0])),
      });
    onKeys(handle, { ArrowLeft: nudge(-0.01), ArrowRight: nudge(0.01) });
    handle.addEventListener("pointerdown", (event) => handle.setPointerCapture(event.pointerId));
    handle.addEventListener("pointermove", (event) => {
      if (!handle.hasPointerCapture(event.pointerId)) return;
      dragged = moved(side, chart.locate(event).x);
      send("clip", { bounds: dragged });
      redraw();
    });
    handle.addEventListener("lostpointercapture", () => {
      frame.clip = dragged ?? frame.clip;
      dragged = null;
    });
    return handle;
  }

  host.addEventListener("pointermove", (event) => {
    const { low, high, counts } = frame.bins;
    const { x, inside } = chart.locate(event);
    const width = (high - low) / counts.length;
    const bin = Math.floor((x - low) / width);
    if (!inside || !(bin in counts)) return tip.hide();
    const total = counts.reduce((sum, count) => sum + count);
    tip.show(
      event,
      `${formatNumber(low + bin * width)} to ${formatNumber(low + (bin + 1) * width)}`,
      [
        ["values", formatCount(counts[bin])],
        ["share", formatShare(counts[bin] / total)],
      ],
    );
  });
  host.addEventListener("pointerleave", tip.hide);

  return (next) => {
    frame = next;
    logButton.ariaPressed = isLog;
    setChildren(
      caption,
      h("b", {}, "Distribution"),
      sampleBadge(frame),
      h(
        "span",
        { class: "tl-histogram-note", title: frame.grid?.note },
        frame.grid && swatch("var(--tl-series-2)", frame.grid.note),
      ),
      logButton,
    );
    chart = drawBars(host, frame, isLog);
    if (frame.grid) drawGrid(chart, frame.grid);
    const canClip = frame.clips && frame.range[0] < frame.range[1];
    const edges = canClip
      ? bounds().map((bound) => clamp(chart.x(bound), chart.left, chart.right))
      : [];
    if (canClip && (dragged || frame.clip)) shadeOutside(chart, edges);
    handles.forEach((handle, side) => {
      handle.hidden = !canClip;
      handle.ariaValueNow = bounds()[side];
      handle.style.cssText = `left: ${host.offsetLeft + edges[side]}px; top: ${host.offsetTop + chart.top}px; height: ${chart.bottom - chart.top}px`;
    });
  };
});

function drawBars(host, { bins: { low, high, counts } }, isLog) {
  // Dead channels or pruning put a spike at zero, in one bin or two, that would flatten the rest.
  const [tallest, , third] = counts.toSorted((a, b) => b - a);
  const isSpike = !isLog && third > 2 && tallest > 4 * third;
  const most = isSpike ? 1.5 * third : Math.max(tallest, 1);
  const height = (count) => (isLog ? Math.log10(count) : count);
  const decades = Math.ceil(Math.log10(most + 1));
  const powers = Array.from({ length: decades }, (_, power) => power).filter(
    (power) => decades < 6 || power % 2 === 0,
  );
  const floor = isLog ? -0.4 : 0;
  const chart = plot(host, {
    x: { domain: paddedExtent([low, high], 0.025), label: "real value" },
    y: {
      domain: [floor, height(most) * 1.05 || 1],
      label: "count",
      format: (tick) => formatShort(isLog ? 10 ** tick : tick),
      ticks: isLog ? powers : most < 4 ? [0, most] : null,
    },
  });
  const edge = (bin) => chart.x(low + ((high - low) * bin) / counts.length);
  // A bin with one value in it still gets a visible bar: outliers are what people look for.
  const top = (count) => clamp(chart.y(height(count)), chart.top, chart.bottom - 1.5);
  const bars = Array.from(counts, (count, bin) =>
    count ? [...barEdges(edge(bin), edge(bin + 1)), chart.bottom, top(count)] : null,
  );
  chart.marks.append(s("path", { class: "tl-histogram-bars", d: barsPath(bars) }));
  if (isSpike) {
    const place = { x: edge(counts.indexOf(tallest) + 2) + 3, y: chart.top + 17 };
    chart.marks.append(s("g", { class: "tl-axes" }, s("text", place, `↑ ${formatShort(tallest)}`)));
  }
  return chart;
}

/** Lines where they can be told apart; otherwise a band over the range that they fill. */
function drawGrid({ marks, x, left, right, top, bottom }, { low, high, values }) {
  const places = Array.from(values, x).filter((at) => at >= left && at <= right);
  const lines = (to) => places.map((at) => `M${at.toFixed(1)} ${top}V${to}`).join("");
  const [from, to] = [low, high].map((end) => clamp(x(end), left, right));
  if (places.length && (right - left) / places.length >= 8) {
    marks.append(s("path", { class: "tl-histogram-grid", d: lines(bottom) }));
  }
  marks.append(
    s("path", { class: "tl-histogram-band", d: barsPath([[from, to, top, top + 5]]) }),
    s("path", {
      class: "tl-histogram-ticks",
      d: places.length < (right - left) / 2.5 ? lines(top + 5) : "",
    }),
  );
}

function shadeOutside({ marks, left, right, top, bottom }, [from, to]) {
  marks.append(
    s("path", {
      class: "tl-histogram-clipped",
      d: barsPath([
        [left, from, top, bottom],
        [to, right, top, bottom],
      ]),
    }),
  );
}
