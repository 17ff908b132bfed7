import { defineView } from "../shared/link.js";
import { figure, h, setChildren } from "../shared/dom.js";
import { formatBytes, formatDecibels, formatShare, plural } from "../shared/format.js";
import { meter, nextStep } from "../shared/reports.js";

const NOTHING_FOUND = "it found nothing to change";
const STATES = {
  running: "Trying one repair after another…",
  stopped: "It stopped here, and the model is as it was.",
};

export default defineView("optimize", ({ el, send }) => {
  const [headline, list] = [h("div", { class: "tl-headline" }), h("div", { class: "tl-steps" })];
  el.append(headline, list);

  return ({ outcome, steps, count, scores, is_dequantized: isDequantized }) => {
    const basis = `On the ${plural(count, "sample")} that it was tuned with${isDequantized ? ", against the dequantized model" : ""}.`;
    const note = outcome === "replaced" && h("span", { class: "tl-caveat" }, " The working copy is another model now.");
    setChildren(
      headline,
      scores && beforeAndAfter(scores),
      h("p", { class: "tl-muted" }, scores ? basis : STATES[outcome], note),
      outcome === "standing" && nextStep(send, "Device"),
    );
    const top = Math.max(1, ...steps.map(({ sqnr }) => sqnr).filter(Number.isFinite));
    const head = ["", "Step", "SQNR on held-out samples", "", "", "Size", "Time", ""];
    let best = null;
    const idle = steps.filter(({ note }) => note === NOTHING_FOUND);
    const lines = steps.filter((step) => !idle.includes(step)).map((step) => {
      const gain = best == null ? NaN : step.sqnr - best;
      if (step.kept) best = step.sqnr;
      return line(step, gain, top);
    });
    const denied = steps.findLast(({ kept, sqnr, note }) => !kept && sqnr > best + 1 && note.includes("but "));
    setChildren(
      list,
      h("div", {}, head.map((title) => h("span", {}, title))),
      lines,
      denied && h("p", { class: "tl-caveat" }, `“${denied.step}” gave ${formatDecibels(denied.sqnr)}, ${denied.note.slice(denied.note.indexOf("but "))}.`),
      idle.length > 0 && h("p", { class: "tl-muted" }, `Found nothing to change: ${idle.map(({ step }) => step).join(", ")}.`),
    );
    if (outcome === "running") list.scrollTop = list.scrollHeight;
  };
});

function beforeAndAfter([, before, after]) {
  const pair = (label, key, format) =>
    after[key] != null &&
    figure(label, [h("span", { class: "tl-muted" }, `${before[key] == null ? "–" : format(before[key])} → `), format(after[key])]);
  return [
    pair("Accuracy", "accuracy", formatShare),
    pair("Agreement", "agreement", formatShare),
    pair("SQNR", "sqnr", formatDecibels),
    pair("Size", "nbytes", formatBytes),
  ];
}

function line({ step, kept, sqnr, nbytes, seconds, note }, gain, top) {
  const change = Math.abs(gain) >= 0.05 && Number.isFinite(gain) && `${gain > 0 ? "+" : "−"}${Math.abs(gain).toFixed(1)}`;
  return h(
    "div",
    { role: "row", "data-kept": `${kept}`, title: note },
    h("span", { class: kept && "tl-good", title: kept ? "Kept" : "Not kept" }, kept ? "✓" : "–"),
    h("span", { title: step }, step),
    meter(sqnr / top, kept ? "var(--tl-series-3)" : "var(--tl-edge)"),
    h("b", {}, formatDecibels(sqnr)),
    h("span", { class: kept && gain > 0 && "tl-good" }, change),
    h("span", { title: plural(nbytes, "byte") }, formatBytes(nbytes)),
    h("span", {}, `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`),
    h("small", {}, note),
  );
}
