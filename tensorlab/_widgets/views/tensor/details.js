import { defineView } from "../shared/link.js";
import { clamp, h, setChildren } from "../shared/dom.js";
import { formatCount } from "../shared/format.js";

export default defineView("details", ({ el, send }) => (frame) => {
  const operators = frame.operators.map(({ relation, id, type, options }) =>
    h(
      "div",
      { class: "tl-details-operator" },
      h("div", {}, h("span", { class: "tl-muted" }, `${relation} `), h("b", {}, `${type} #${id}`)),
      options.map(([name, value]) => h("span", {}, `${name} `, h("code", {}, value))),
    ),
  );
  setChildren(
    el,
    h("section", {}, detailsTitle("Name"), h("code", {}, frame.name || "(unnamed)"), operators.length > 0 && detailsTitle("Operators"), operators),
    frame.scales && scalesSection(frame.scales, (first) => send("page", { first })),
  );
});

const detailsTitle = (text, ...rest) => h("div", { class: "tl-caption" }, h("b", {}, text), rest);

function scalesSection({ unit, total, first, page, rows }, go) {
  const turn = (text, to) =>
    h("button", { class: "tl-small-button", disabled: to < 0 || to >= total, onclick: () => go(to) }, text);
  const onchange = ({ target }) => go(clamp(Math.floor(target.value) || 0, 0, total - 1));
  const pager = total > page && [
    h("input", { type: "number", value: first, "aria-label": `First ${unit}`, onchange }),
    `of ${formatCount(total)}`,
    turn("‹", first ? Math.max(first - page, 0) : -1),
    turn("›", first + page),
  ];
  const line = (tag, cells) => h("tr", {}, cells.map((cell) => h(tag, {}, cell)));
  const heads = [unit, "scale", "zero point", "offset"].slice(0, rows[0]?.length);
  return h(
    "section",
    {},
    detailsTitle("Scales", h("span", { class: "tl-spacer" }), pager),
    h("table", {}, line("th", heads), rows.map((row) => line("td", row))),
  );
}
