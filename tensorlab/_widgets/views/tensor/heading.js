import { defineView } from "../shared/link.js";
import { h, nameLabel, setChildren, typeChip } from "../shared/dom.js";
import { formatBytes, formatCount, formatNumber, formatShare } from "../shared/format.js";

const [MOST_CONSUMERS, MOST_PARTS] = [2, 3];

export default defineView("heading", ({ el, send }) => (frame) => {
  const part = ({ role, key }) =>
    h(
      "button",
      { class: "tl-small-button", title: `Select this layer's ${role}`, onclick: () => send("select", { key }) },
      role,
    );
  setChildren(
    el,
    h(
      "div",
      { class: "tl-heading-name" },
      nameLabel(frame.name, frame.name && frame.label),
      typeChip(frame.dtype),
      shapeWithDims(frame),
      h("span", { class: "tl-heading-parts" }, frame.parts?.slice(0, MOST_PARTS).map(part)),
    ),
    facts(
      [frame.role, formatBytes(frame.nbytes), frame.quantization, flow(frame)].map(
        (fact) => fact && [null, fact],
      ),
    ),
    frame.stats && facts(measures(frame.stats)),
  );
});

function shapeWithDims({ shape, dims }) {
  const axis = (size, at) =>
    h("span", {}, !/^dim_\d+$/.test(dims[at]) && h("small", {}, dims[at]), size);
  return h("span", { class: "tl-heading-shape" }, shape.length ? shape.map(axis) : "scalar");
}

function facts(pairs) {
  const shown = pairs.filter(Boolean);
  const title = shown.map((pair) => pair.slice(0, 2).filter(Boolean).join(" ")).join(" · ");
  const fact = ([label, value, isBad]) =>
    h(
      "span",
      { class: isBad && "tl-heading-bad", "data-fact": label },
      label ? [`${label} `, h("b", {}, value)] : value,
    );
  return h("div", { class: "tl-heading-facts", title }, shown.map(fact));
}

function flow({ producer, consumers = [] }) {
  const named = ({ id, type }) => `${type} #${id}`;
  const more =
    consumers.length > MOST_CONSUMERS ? ` and ${consumers.length - MOST_CONSUMERS} more (see Details)` : "";
  const readers = consumers.slice(0, MOST_CONSUMERS).map(named).join(", ") + more;
  return [producer && `from ${named(producer)}`, readers && `into ${readers}`]
    .filter(Boolean)
    .join(", ");
}

function measures({ count, zeros, nans, infs, ...moments }) {
  return [
    ...Object.entries(moments).map(([name, value]) => [name, formatNumber(value)]),
    ["zeros", formatShare(zeros / count)],
    nans > 0 && ["NaN", formatCount(nans), true],
    infs > 0 && ["infinite", formatCount(infs), true],
  ];
}
