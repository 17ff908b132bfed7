import { defineView } from "../shared/link.js";
import { h, setChildren } from "../shared/dom.js";
import { formatBytes, formatCount, formatDecibels, formatShare, plural } from "../shared/format.js";
import { nextStep, picture, verdictChip } from "../shared/reports.js";

const FIGURES = [
  ["accuracy", "Accuracy", formatShare],
  ["agreement", "Agreement", formatShare],
  ["sqnr", "SQNR", formatDecibels],
];

export default defineView("scores", ({ el, send }) => {
  let built;
  return (frame) => {
    if (frame === built) return;
    built = frame;
    const { verdict, models, gallery } = frame;
    const remarks = [
      frame.has_learned && "Optimize learned from this data, so other data gives fairer figures.",
      models[0].model === "dequantized" && "Without a reference, the error of the weights is not counted.",
    ];
    setChildren(
      el,
      h(
        "div",
        { class: "tl-headline" },
        verdict && verdictChip(verdict),
        h("p", {}, summary(frame), " ", h("span", { class: "tl-caveat" }, remarks.filter(Boolean).join(" "))),
        nextStep(send, models[1] ? "Blame" : "Optimize"),
      ),
      table(models),
      gallery.total > 0 && h("div", { class: "tl-caption" }, galleryCaption(frame)),
      h("div", { class: "tl-gallery" }, gallery.samples.map((sample) => tile(sample, gallery.kind, send))),
    );
  };
});

function summary({ count, models }) {
  const [first, last] = [models[0], models.at(-1)];
  const on = `On ${plural(count, "sample")}`;
  if (first === last)
    return last.accuracy == null
      ? "There is nothing to judge this model by: give labels, or a reference."
      : `${on}, it is right ${formatShare(last.accuracy)} of the time.`;
  if (last.accuracy == null) {
    const agreement = last.agreement == null ? "" : `, and ${formatShare(last.agreement)} of the predictions are the same`;
    const sqnr = last.sqnr === Infinity ? "is exact" : `has ${formatDecibels(last.sqnr)}`;
    return `${on}, the output ${sqnr}${agreement}.`;
  }
  return `${on}, it is right ${formatShare(last.accuracy)} of the time, and the ${first.model.replace("as ", "")} model ${formatShare(first.accuracy)}.`;
}

function table(models) {
  const isKnown = ([key]) => models.some((row) => row[key] != null) && (models[1] || key === "accuracy");
  const columns = FIGURES.filter(isKnown);
  const cell = (row, at) => ([key, , format]) => {
    if (at === 0 && key !== "accuracy") return h("span", { class: "tl-muted" }, "–");
    const [low, high] = [row[`${key}_low`], row[`${key}_high`]];
    const title = Number.isFinite(low ?? NaN) && `95% interval: ${format(low)} to ${format(high)}`;
    return h("b", { title, "data-figure": `${row.model} ${key}` }, format(row[key]));
  };
  const line = (row, at) =>
    h(
      "div",
      {},
      h("span", {}, row.model),
      h("span", { title: row.nbytes && plural(row.nbytes, "byte") }, row.nbytes ? formatBytes(row.nbytes) : "–"),
      columns.map(cell(row, at)),
      h("small", { title: row.note }, row.note),
    );
  const head = ["Model", "Size", ...columns.map(([, title]) => title), ""];
  return h(
    "div",
    { class: "tl-scores-table", style: `--figures: ${columns.length + 1}` },
    h("div", {}, head.map((title) => h("span", {}, title))),
    models.map(line),
  );
}

function galleryCaption({ gallery: { kind, total: count, samples }, models }) {
  const some = count > samples.length;
  const [title, rest] = {
    flipped: [`${plural(count, "sample")} flipped`, some && `the worst ${samples.length}`],
    wrong: [`${plural(count, "sample")} wrong`, some && `the first ${samples.length}`],
    noisy: [
      models.at(-1).agreement == null ? "The samples with most error" : "No prediction flipped",
      models.at(-1).agreement != null && `the ${formatCount(samples.length)} samples with most error`,
    ],
  }[kind];
  return [h("b", {}, title), rest, h("span", { class: "tl-spacer" }), "Click one to see its activations"];
}

function tile({ sample, name, picture: url, label, was, now, sqnr, agreement }, kind, send) {
  const judged = (guess) => h("span", { class: label != null && (guess === label ? "tl-good" : "tl-bad") }, guess);
  const change =
    kind === "flipped" && now != null ? [judged(was), " → ", judged(now)]
    : kind === "wrong" ? ["said ", judged(now)]
    : kind === "flipped" && agreement != null ? `${formatShare(1 - agreement)} flipped`
    : formatDecibels(sqnr);
  const title = [
    `sample ${sample}${name ? `: ${name}` : ""}`,
    label != null && `label: ${label}`,
    now != null && (kind === "wrong" ? `prediction: ${now}` : `prediction: ${was} → ${now}`),
    kind !== "wrong" && `SQNR: ${formatDecibels(sqnr)}`,
  ];
  return h(
    "button",
    { title: title.filter(Boolean).join("\n"), "data-sample": sample, onclick: () => send("sample", { number: sample }) },
    picture(url) ?? h("p", {}, h("b", {}, `sample ${sample}`)),
    h("p", {}, change),
    h("p", { class: "tl-muted" }, label != null ? `label ${label}` : (name ?? (url && `sample ${sample}`))),
  );
}
