// Building elements. Children are nodes or text and never markup, so a model's names stay text.

/** An HTML element. Attributes named `onclick` and the like are listeners; nullish ones are left out. */
export function h(tag, attributes = {}, ...children) {
  return fillElement(document.createElement(tag), attributes, children);
}

/** An SVG element. */
export function s(tag, attributes = {}, ...children) {
  return fillElement(
    document.createElementNS("http://www.w3.org/2000/svg", tag),
    attributes,
    children,
  );
}

function fillElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  return setChildren(element, ...children);
}

/** Replace an element's children; arrays are flattened, and null and false are skipped. */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(3).filter((child) => child != null && child !== false));
  return element;
}

/** A name that is whole in its tooltip. It gives way at the front, unless `short` has cut that off. */
export function nameLabel(name, short = name) {
  if (!name) return h("span", { class: "tl-name tl-muted" }, h("bdi", {}, "(unnamed)"));
  const attributes = { class: `tl-name${short === name ? "" : " tl-name-cut"}`, title: name };
  return h("span", attributes, h("bdi", {}, short));
}

/** A tensor type, colored by its family. */
export function typeChip(dtype) {
  return h("span", { class: "tl-chip", style: `--tint: ${typeColor(dtype)}` }, dtype);
}

const TYPE_FAMILIES = [
  [/^float(32|64)$/, 1],
  [/float|^mxfp/, 5],
  [/int8$|q8/, 2],
  [/int[2-7]$|q4|^bin$/, 3],
  [/int(9|1[0-6])$/, 4],
];

/** The CSS color of a tensor type, the same in every view. */
export function typeColor(dtype) {
  return `var(--tl-series-${TYPE_FAMILIES.find(([pattern]) => pattern.test(dtype))?.[1] ?? 0})`;
}

/** A small label over a value. */
export function figure(label, value, attributes = {}) {
  return h(
    "div",
    { class: "tl-figure", "data-figure": label, ...attributes },
    h("span", {}, label),
    h("b", {}, value),
  );
}

/** A floating card. `show(event, title, [[label, value], ...])` keeps it inside `parent`. */
export function tooltip(parent) {
  const card = h("div", { class: "tl-tip", hidden: true });
  parent.append(card);
  return {
    show(event, title, rows) {
      const cells = rows
        .filter(Boolean)
        .map(([label, value]) => [h("span", {}, label), h("b", {}, value)]);
      setChildren(card, h("header", {}, title), cells);
      card.hidden = false;
      const box = parent.getBoundingClientRect();
      const place = (at, size, room) =>
        Math.max(0, at + 14 + size > room ? at - 14 - size : at + 14);
      card.style.left = `${place(event.clientX - box.left, card.offsetWidth, box.width)}px`;
      card.style.top = `${place(event.clientY - box.top, card.offsetHeight, box.height)}px`;
    },
    hide() {
      card.hidden = true;
    },
  };
}

/** Handle keys, as `{ArrowDown: action}`, and keep them from scrolling the notebook. */
export function onKeys(element, actions) {
  element.tabIndex = 0;
  element.addEventListener("keydown", (event) => {
    if (!Object.hasOwn(actions, event.key) || event.ctrlKey || event.metaKey || event.altKey)
      return;
    event.preventDefault();
    event.stopPropagation();
    actions[event.key](event);
  });
}

export const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
