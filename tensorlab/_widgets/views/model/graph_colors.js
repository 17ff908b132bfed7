// The ways to color a graph. Each gives a CSS color (or null) per node, and a legend.
import { h, typeColor } from "../shared/dom.js";
import { isDark, ramp } from "../shared/colors.js";
import { swatch } from "../shared/charts.js";
import { formatBytes, formatDecibels } from "../shared/format.js";
import { PLACES } from "../shared/places.js";

export const COLORINGS = {
  Operator(scene) {
    const color = (family) => `var(--tl-series-${family})`;
    const present = [...new Set(scene.family)].sort();
    return { of: (node) => color(scene.family[node]), legend: present.map((family) => swatch(color(family), scene.families[family])) };
  },

  Type(scene) {
    const colors = scene.dtypes.map(typeColor);
    return { of: (node) => colors[scene.dtype[node]], legend: scene.dtypes.map((name, at) => name && swatch(colors[at], name)) };
  },

  Size(scene, el) {
    const logs = scene.nbytes.map((nbytes) => (nbytes ? Math.log(nbytes) : NaN));
    const words = (log) => formatBytes(Math.round(Math.exp(log)));
    return graded(logs, shades("magnitude", el), words, "constants") ?? { of: () => null, legend: "No operator here has constants." };
  },

  Error(scene, el) {
    const noise = scene.sqnr.map((decibels) => -decibels);
    const unmeasured = { of: () => null, legend: "No error is known yet: apply a scheme, then press Compare in the Compare tab." };
    return graded(noise, shades("error", el), (value) => formatDecibels(-value), "Added error, as SQNR") ?? unmeasured;
  },

  Device({ device }) {
    if (!device) return { of: () => null, legend: "…" };
    const present = PLACES.filter((_, place) => device.places.includes(place));
    const legend = [h("b", {}, device.title), present.map(({ color, words }) => swatch(color, words)), "Choose another under Device"];
    return { of: (node) => PLACES[device.places[node]]?.color ?? null, legend };
  },
};

/** From 0 to 1, colors that stand out more and more from the theme's background. */
function shades(name, el) {
  const [colors, [faint, strong]] = [ramp(name, el), isDark(el) ? [0.25, 0.9] : [0.95, 0.3]];
  return (t) => `rgb(${colors.rgb(faint + (strong - faint) * t)})`;
}

/** Infinity, such as the noise of a layer that overflows, gets the strongest shade. */
function graded(values, shade, words, caption) {
  const finite = values.filter(Number.isFinite).sort();
  if (!finite.length) return null;
  const [low, high] = [finite[0], finite.at(-1)];
  const bar = h("i", { style: `background: linear-gradient(90deg, ${[0, 0.25, 0.5, 0.75, 1].map(shade)})` });
  return {
    of: (node) => (values[node] >= low ? shade(values[node] < high ? (values[node] - low) / (high - low) : 1) : null),
    legend: [h("b", {}, caption), words(low), bar, words(high)],
  };
}
