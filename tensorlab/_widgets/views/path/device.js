import { defineView } from "../shared/link.js";
import { figure, h, s, setChildren } from "../shared/dom.js";
import { formatBytes, formatCount, formatShort, plural } from "../shared/format.js";
import { barEdges, barsPath, plot, swatch } from "../shared/charts.js";
import { series } from "../shared/series.js";
import { findingCounts, findingRows } from "../shared/findings.js";
import { PLACES } from "../shared/places.js";

export default defineView("device", ({ el, send }) => {
  let frame, built;
  const details = (found) => [
    found.output && ["output", found.output],
    ["MACs", formatCount(found.macs)],
    ["activations", formatBytes(found.live_bytes)],
    ["constants", formatBytes(found.weight_bytes)],
    [PLACES[frame.places[found.mark]].words, found.reason],
  ];
  const boxes = [h("div"), h("div")];
  const [memory, work] = boxes.map((box) => series(box, send, details));
  const [headline, side] = [h("div", { class: "tl-headline" }), h("div", { class: "tl-device-side" })];
  el.append(headline, h("div", { class: "tl-device-body" }, boxes, side));

  function bars({ caption, host, attach }, values, title, format, label) {
    setChildren(caption, h("b", {}, title));
    const chart = plot(host, {
      x: { domain: [0, frame.count], cells: true, label },
      y: { domain: [0, 1.08 * values.reduce((a, b) => Math.max(a, b), 1)], format },
    });
    // An operator without MACs still shows where it runs.
    const bar = (value, at) => [...barEdges(chart.x(at), chart.x(at + 1), 30), chart.bottom, Math.min(chart.y(value), chart.bottom - 2)];
    const rectangles = Array.from(values, bar);
    PLACES.forEach(({ color }, place) => {
      const own = rectangles.filter((_, at) => frame.places[at] === place);
      if (own.length) chart.marks.append(s("path", { d: barsPath(own), fill: color }));
    });
    attach(chart, frame);
  }

  function obstacle({ place, type, count, reason, mark }) {
    return h(
      "div",
      { class: "tl-finding", role: "button", style: `--tint: ${PLACES[place].color}`, onclick: () => send("select", { mark }) },
      h("div", {}, h("span", { class: "tl-chip" }, PLACES[place].words), `${count > 1 ? `${formatCount(count)} × ` : ""}${type}`),
      h("p", {}, reason.replace(/^silently wrong: /, "").replace(/^./, (first) => first.toUpperCase())),
    );
  }

  function build() {
    const counts = PLACES.map((_, place) => frame.places.filter((each) => each === place).length);
    const exact = (nbytes, remark = "") => ({ title: plural(nbytes, "byte") + remark });
    setChildren(
      headline,
      frame.file_bytes != null && figure(`File, as .${frame.format}`, formatBytes(frame.file_bytes), exact(frame.file_bytes)),
      figure("MACs", formatShort(frame.macs), { title: formatCount(frame.macs) }),
      figure("Peak activations", formatBytes(frame.peak_bytes), exact(frame.peak_bytes)),
      frame.has_arena &&
        figure(frame.has_npu ? "Arena, before Vela" : "Arena", `≈ ${formatBytes(frame.arena_bytes)}`, exact(frame.arena_bytes, ", with 64-bit pointers")),
      h("p", { class: "tl-device-places" }, counts.map((count, place) => count > 0 && swatch(PLACES[place].color, `${formatCount(count)} ${PLACES[place].words}`))),
    );
    const choose = (key) => key && (() => send("choose", { key }));
    setChildren(
      side,
      h("div", { class: "tl-caption" }, h("b", {}, "Operators")),
      !frame.obstacles.length && h("div", { class: "tl-clean" }, `✓ All run on ${frame.has_npu ? "the NPU" : frame.title}`),
      frame.obstacles.map(obstacle),
      h("div", { class: "tl-caption" }, h("b", {}, "Lint"), findingCounts(frame.lint)),
      findingRows(frame.lint, choose),
    );
  }

  return (next) => {
    frame = next;
    const content = JSON.stringify([frame.target, frame.macs, frame.file_bytes, frame.peak_bytes, frame.count, frame.obstacles, frame.lint]);
    if (content !== built) build();
    built = content;
    bars(memory, frame.live_bytes, "Activations in memory", formatBytes);
    bars(work, frame.each_macs, "MACs", formatShort, "operator, in the order of execution");
  };
});
