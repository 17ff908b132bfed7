import { defineView } from "../shared/link.js";
import { h, nameLabel, s, setChildren } from "../shared/dom.js";
import { formatBytes, formatShare, plural } from "../shared/format.js";

export default defineView("title", ({ el }) => (frame) => {
  const facts = [
    frame.format === "tflite" ? "TFLite" : frame.format,
    !frame.edits && plural(frame.operators, "operator"),
    frame.before && formatBytes(frame.before),
  ];
  setChildren(
    el,
    logo(),
    h(
      "div",
      {},
      nameLabel(frame.name),
      h(
        "div",
        { class: "tl-title-facts" },
        facts.filter(Boolean).join(" · "),
        frame.edits > 0 && outcome(frame),
      ),
    ),
  );
});

function outcome({ before, after, edits }) {
  if (after == null) {
    return h(
      "b",
      {
        style: "color: var(--tl-warn)",
        title: "The file format cannot hold one of the schemes; Save names it",
      },
      " → for trial only",
    );
  }
  const change =
    before && after !== before
      ? ` (${after < before ? "−" : "+"}${formatShare(Math.abs(after / before - 1))})`
      : "";
  return h(
    "b",
    { title: `After ${plural(edits, "edit")}`, style: after > before && "color: var(--tl-warn)" },
    ` → ${formatBytes(after)}${change}`,
  );
}

/** A tensor with one outlier. */
function logo() {
  const strengths = [1, 0.45, 0.7, 0.45, 0.85, null, 0.7, 0.3, 1];
  const cell = (strength, at) =>
    s("rect", {
      x: (at % 3) * 9,
      y: Math.floor(at / 3) * 9,
      width: 7.5,
      height: 7.5,
      rx: 2,
      opacity: strength,
      fill: `var(--tl-series-${strength ? 1 : 2})`,
    });
  return s("svg", { width: 26, height: 26, "aria-hidden": true }, strengths.map(cell));
}
