import { defineView } from "../shared/link.js";
import { clamp, h, nameLabel, onKeys, setChildren } from "../shared/dom.js";
import { formatShare, plural } from "../shared/format.js";
import { meter, nextStep, verdictChip } from "../shared/reports.js";
import { drawEvidence } from "./blame_evidence.js";

export default defineView("blame", ({ el, send }) => {
  const headline = h("div", { class: "tl-headline" });
  const list = h("div", { class: "tl-blame-list", role: "grid", "aria-label": "Causes" });
  const [words, charts] = [h("div", { class: "tl-blame-words" }), h("div", { class: "tl-blame-charts" })];
  const body = h("div", { class: "tl-blame-body" }, list, h("div", { class: "tl-blame-case" }, words, charts));
  el.append(headline, body);
  let frame, built;

  function step(by) {
    const row = clamp(frame.row + by, 0, frame.rows.length - 1);
    list.children[row].scrollIntoView({ block: "nearest" });
    send("row", { row });
  }
  onKeys(list, { ArrowDown: () => step(1), ArrowUp: () => step(-1) });

  function line({ name, label, kind, operator, cause, share }, row) {
    const place = operator && kind !== "input" ? `${kind === "activation" ? "output" : kind} of ${operator}` : kind;
    return h(
      "div",
      { role: "row", onclick: () => send("row", { row }) },
      h("b", { title: "The part of the output's error that goes away when this alone is mended" }, formatShare(share)),
      nameLabel(name, label),
      h("span", { class: "tl-chip", style: `--tint: var(--tl-series-${cause === "rounding" ? 0 : 2})` }, cause),
      meter(share, "var(--tl-series-2)"),
      h("small", {}, place),
    );
  }

  function build() {
    const caveat = frame.lacks_reference && " Without a reference, the error of the weights is not counted.";
    setChildren(
      headline,
      verdictChip(frame.verdict),
      h("p", {}, frame.summary, h("span", { class: "tl-caveat" }, caveat)),
      nextStep(send, "Optimize"),
    );
    const unlisted = frame.total - frame.rows.length;
    setChildren(list, frame.rows.map(line), unlisted > 0 && h("p", { class: "tl-muted" }, `And ${plural(unlisted, "smaller cause")}.`));
  }

  return (next) => {
    frame = next;
    const content = JSON.stringify([frame.summary, frame.rows]);
    if (content !== built) build();
    built = content;
    frame.rows.forEach((_, at) => (list.children[at].ariaSelected = at === frame.row));
    body.hidden = !frame.chosen;
    if (!frame.chosen) return;
    const { message, fix, python, evidence } = frame.chosen;
    setChildren(words, h("p", {}, message), h("p", { title: python !== fix && `In Python: ${python}` }, h("b", {}, "Fix "), fix));
    drawEvidence(charts, evidence);
  };
});
