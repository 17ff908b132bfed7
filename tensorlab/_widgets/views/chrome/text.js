import { defineView } from "../shared/link.js";
import { h, setChildren } from "../shared/dom.js";

// Splitting on this leaves plain text at even places, and tokens at odd ones.
const TOKEN =
  /('(?:\\.|[^'\\\n])*'|"(?:\\.|[^"\\\n])*"|#.*|\b(?:import|as|None|True|False)\b|(?<![\w.])-?\d[\d.]*(?:e[+-]?\d+)?)/;

export default defineView("text", ({ el }) => (frame) => {
  const listing = h(
    "pre",
    {},
    frame.text
      .split(TOKEN)
      .map((part, at) => (at % 2 ? h("span", { "data-token": kindOf(part) }, part) : part)),
  );
  const copy = h(
    "button",
    { class: "tl-small-button", onclick: () => copyText(listing, copy) },
    "Copy",
  );
  setChildren(
    el,
    h("div", { class: "tl-caption" }, frame.title, h("span", { class: "tl-spacer" }), copy),
    listing,
  );
});

function kindOf(token) {
  return /^['"]/.test(token)
    ? "string"
    : token[0] === "#"
      ? "comment"
      : /\d/.test(token)
        ? "number"
        : "keyword";
}

/** The clipboard is closed to pages without HTTPS; there the text is left selected. */
async function copyText(listing, button) {
  try {
    await navigator.clipboard.writeText(listing.textContent);
    button.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(listing);
    button.textContent = "Selected: press Ctrl+C";
  }
}
