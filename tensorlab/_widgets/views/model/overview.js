import { defineView } from "../shared/link.js";
import { h, nameLabel, setChildren, tooltip, typeChip, typeColor } from "../shared/dom.js";
import { formatBytes, formatShape, formatShare, plural } from "../shared/format.js";
import { swatch } from "../shared/charts.js";
import { findingCounts, findingRows } from "../shared/findings.js";
import { familiesOf, treemap } from "./overview_treemap.js";

const SHADES = [26, 44, 34, 54]; // percent of the type's color, to tell neighbours apart
const HEADING = 17; // pixels

const placement = ({ x, y, width, height }) =>
  `left: ${x}px; top: ${y}px; width: ${width}px; height: ${height}px`;

export default defineView("overview", ({ el, send }) => {
  const [caption, map, operators] = [
    h("div", { class: "tl-caption" }),
    h("div", { class: "tl-treemap" }),
    h("div", { class: "tl-caption" }),
  ];
  const side = h("div", { class: "tl-overview-side" });
  el.append(h("div", { class: "tl-overview-bytes" }, caption, map, operators), side);
  const tip = tooltip(el);
  const select = (key) => key && (() => send("select", { key }));

  const portion = (nbytes, total) => `${formatBytes(nbytes)} · ${formatShare(nbytes / total)}`;

  function tile([layer, box], total, selected, shade, number) {
    const rows = [
      ["size", portion(layer.nbytes, total)],
      layer.key && ["type", layer.dtype],
      layer.key && ["operator", layer.operator],
    ];
    const attributes = {
      style: `${placement(box)}; --tint: ${typeColor(layer.dtype)}; --shade: calc(${shade}% + var(--tl-dark) * 14%)`,
      "aria-selected": `${layer.key && `${layer.key}` === `${selected}`}`,
      onclick: select(layer.key),
      onpointermove: (event) => tip.show(event, layer.name, rows),
    };
    const fits = (text) => box.width > 14 + 6.4 * text.length && box.height > 22;
    const label = number
      ? fits(number) && nameLabel(number)
      : fits("readable") && nameLabel(layer.name, layer.label);
    const size = portion(layer.nbytes, total);
    return h(
      "div",
      attributes,
      label,
      box.width > 5.6 * size.length + 14 && box.height > 38 && h("small", {}, size),
    );
  }

  /** Layers that repeat lie together, under one heading if there is room for it. */
  function family([{ name, layers, nbytes }, box], at, total, selected) {
    const heading = layers.length > 1 && box.width > 80 && box.height > 48 ? HEADING : 0;
    const inner = { ...box, y: box.y + heading, height: box.height - heading };
    const title = `${name}: ${plural(layers.length, "layer")}, ${portion(nbytes, total)}`;
    return [
      heading > 0 &&
        h(
          "header",
          { style: placement({ ...box, height: heading }), title },
          nameLabel(name, familyLabel(layers)),
          h("small", {}, formatShare(nbytes / total)),
        ),
      treemap(layers, inner).map((placed) =>
        tile(
          placed,
          total,
          selected,
          SHADES[at % SHADES.length],
          heading && ownNumbers(placed[0], layers),
        ),
      ),
    ];
  }

  map.addEventListener("pointerleave", tip.hide);

  return (frame) => {
    const total = frame.by_type.reduce((sum, [, nbytes]) => sum + nbytes, 0);
    const types = frame.by_type
      .slice(0, 4)
      .map(([dtype, nbytes]) => swatch(typeColor(dtype), `${dtype} ${formatBytes(nbytes)}`));
    setChildren(caption, h("b", {}, "Bytes by layer"), h("span", { class: "tl-spacer" }), types);
    caption.title = frame.by_type
      .map(([dtype, nbytes]) => `${dtype} ${formatBytes(nbytes)}`)
      .join(", ");
    const families = treemap(familiesOf(frame.layers), {
      x: 0,
      y: 0,
      width: map.clientWidth,
      height: map.clientHeight,
    });
    setChildren(
      map,
      families.length
        ? families.map((placed, at) => family(placed, at, total, frame.selected))
        : h("p", {}, "This model has no constants."),
    );
    operators.title = frame.by_operator
      .map(([type, nbytes]) => `${type} ${formatShare(nbytes / total)}`)
      .join("  ·  ");
    setChildren(operators, h("span", { class: "tl-overview-clipped" }, operators.title));
    setChildren(side, interfaceSections(frame, select), lintSection(frame.lint, select));
  };
});

/** The first layer's short name, with a star for each number that differs in the family. */
function familyLabel([{ label }, ...others]) {
  const numbers = others.map((other) => other.label.match(/\d+/g) ?? []);
  let at = -1;
  return label.replace(/\d+/g, (number) => (at++, numbers.every((own) => own[at] === number) ? number : "*"));
}

/** The numbers in a layer's name that tell it from the rest of its family. */
function ownNumbers({ name }, family) {
  const numbers = (text) => text.match(/\d+/g) ?? [];
  const varies = (number, at) => family.some((other) => numbers(other.name)[at] !== number);
  return numbers(name).filter(varies).join(".").replace(/^(\d+)(\.\1)+$/, "$1");
}

function section(title, rows, ...remarks) {
  return (
    rows.length > 0 &&
    h("section", {}, h("div", { class: "tl-caption" }, h("b", {}, title), remarks), rows)
  );
}

function interfaceSections({ inputs, outputs, signatures, metadata, description }, select) {
  const line = (attributes, ...cells) =>
    h("div", { class: "tl-overview-line", ...attributes }, cells);
  const port =
    (word) =>
    ({ key, name, dtype, shape }) =>
      line(
        { role: "button", onclick: select(key) },
        h("small", {}, word),
        nameLabel(name),
        h("span", { class: "tl-muted" }, formatShape(shape)),
        typeChip(dtype),
      );
  const signature = ({ name, inputs, outputs }) =>
    line(
      {},
      h("small", {}, "call"),
      nameLabel(`${name}(${inputs.join(", ")}) → ${outputs.join(", ")}`),
    );
  const entry = ([name, nbytes]) =>
    line(
      {},
      h("small", {}, "data"),
      nameLabel(name),
      h("span", { class: "tl-muted" }, formatBytes(nbytes)),
    );
  const origin = description ? [line({}, h("small", {}, "note"), nameLabel(description))] : [];
  return [
    section("Interface", [
      ...inputs.map(port("in")),
      ...outputs.map(port("out")),
      ...signatures.map(signature),
    ]),
    section("Metadata", [...origin, ...metadata.map(entry)]),
  ];
}

function lintSection(lint, select) {
  const element = section("Lint", findingRows(lint, select), findingCounts(lint));
  if (lint?.counts.error) element.style.order = -1; // broken rules come before all else
  return element;
}
