import { defineView } from "../shared/link.js";
import { figure, h, setChildren } from "../shared/dom.js";
import { formatBytes, formatDecibels, formatNumber, formatShare } from "../shared/format.js";
import { sampleBadge } from "../shared/charts.js";

export default defineView("score", ({ el }) => (frame) => {
  const bits = formatNumber((8 * frame.after) / frame.count, 3);
  setChildren(
    el,
    figure("SQNR", formatDecibels(frame.sqnr), {
      title: "Signal over quantization noise; each bit adds about 6 dB",
    }),
    figure("Max error", formatNumber(frame.max_error, 3)),
    figure("Clipped", formatShare(frame.clipped)),
    figure("Size", [h("s", {}, formatBytes(frame.before)), formatBytes(frame.after)], {
      title: "With scales and zero points",
    }),
    figure("Bits each", bits, { title: "Bits per value, with scales and zero points" }),
    sampleBadge(frame),
    frame.remark && h("span", { class: "tl-score-remark", title: frame.remark }, frame.remark),
    frame.stand_in &&
      h(
        "span",
        { class: "tl-badge", title: "gptq needs the layer's inputs, so it runs only on Apply" },
        `shown as ${frame.stand_in}`,
      ),
  );
});
