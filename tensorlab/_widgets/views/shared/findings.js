// What lint finds, as `findings.py` sends it.
import { h, nameLabel } from "./dom.js";
import { plural } from "./format.js";
import { swatch } from "./charts.js";

const SEVERITIES = {
  error: "var(--tl-bad)",
  warning: "var(--tl-warn)",
  note: "var(--tl-series-0)",
};

/** `select(key)` gives a click handler. `lint` is null while it is being computed. */
export function findingRows(lint, select) {
  if (!lint) return [h("div", { class: "tl-muted" }, "Checking…")];
  if (!lint.findings.length) return [h("div", { class: "tl-clean" }, "✓ No findings")];
  const finding = ({ severity, code, subgraph, id, name, label, message, fix }) => {
    const key = id == null || id < 0 ? null : [subgraph, id];
    return h(
      "div",
      {
        class: "tl-finding",
        role: key && "button",
        style: `--tint: ${SEVERITIES[severity]}`,
        onclick: select(key),
      },
      h("div", {}, h("span", { class: "tl-chip", title: severity }, code), key && nameLabel(name, label)),
      h("p", {}, message),
      h("p", { class: "tl-muted" }, `Fix: ${fix}`),
    );
  };
  const unlisted =
    Object.values(lint.counts).reduce((sum, count) => sum + count) - lint.findings.length;
  return [
    ...lint.findings.map(finding),
    unlisted > 0 && h("p", { class: "tl-muted" }, `And ${plural(unlisted, "more finding")}.`),
  ];
}

export function findingCounts(lint) {
  return Object.keys(SEVERITIES)
    .filter((severity) => lint?.counts[severity])
    .map((severity) => swatch(SEVERITIES[severity], plural(lint.counts[severity], severity)));
}
