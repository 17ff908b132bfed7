// Parts that the views of the main path share.
import { h } from "./dom.js";

const VERDICTS = { healthy: "good", degraded: "warn", ruined: "bad" };

export function verdictChip(verdict) {
  const style = `--tint: var(--tl-${VERDICTS[verdict]})`;
  return h("b", { class: "tl-verdict", style }, verdict[0].toUpperCase() + verdict.slice(1));
}

/** A sample's thumbnail, if it has one. */
export function picture(url) {
  if (!url) return null;
  const isTiny = url.startsWith("data:image/png");
  return h("img", { class: `tl-picture${isTiny ? " tl-pixels" : ""}`, src: url, alt: "" });
}

/** A bar of a length from 0 to 1. */
export function meter(share, color) {
  const width = `${100 * Math.max(0, Math.min(1, share || 0))}%`;
  return h("span", { class: "tl-meter" }, h("i", { style: `width: ${width}; background: ${color}` }));
}

/** A button that leads to another tab. */
export function nextStep(send, tab) {
  const onclick = () => send("go", { tab });
  return h("button", { class: "tl-small-button tl-next", onclick }, `${tab} →`);
}
