import { defineView } from "../shared/link.js";
import { clamp, h, nameLabel, onKeys, setChildren } from "../shared/dom.js";
import { formatCount, formatDecibels, formatScheme, formatShare } from "../shared/format.js";

export default defineView("sensitivity", ({ el, send }) => {
  const list = h("div", { class: "tl-sensitivity-list", role: "grid", "aria-label": "Weights by sensitivity" });
  el.append(list);
  let frame, built;

  const chosen = () => frame.rows.findIndex(({ key }) => `${key}` === `${frame.selected}`);

  function step(by) {
    const row = clamp(chosen() + by, 0, frame.rows.length - 1);
    list.children[row + 1].scrollIntoView({ block: "nearest" });
    send("select", { key: frame.rows[row].key });
  }
  onKeys(list, { ArrowDown: () => step(1), ArrowUp: () => step(-1) });

  function head() {
    const column = (scheme) => {
      const title = `SQNR of the output when one weight is ${scheme}. Click to rank by it.`;
      return h(
        "button",
        {
          title,
          "aria-pressed": `${scheme === frame.by}`,
          onclick: () => send("rank", { scheme }),
        },
        formatScheme(scheme),
      );
    };
    const cut =
      frame.total > frame.rows.length
        ? `, the worst ${frame.rows.length} of ${formatCount(frame.total)}`
        : "";
    const share = `Share of the output's noise at ${formatScheme(frame.by)}`;
    return h(
      "div",
      { class: "tl-sensitivity-head" },
      h("small"),
      h("span", { title: frame.basis }, `Weight${cut}${frame.basis && `, measured ${frame.basis}`}`),
      h("span", { title: share }, share),
      frame.schemes.map(column),
    );
  }

  function line({ key, name, label, share, sqnr }, at) {
    const bar = h("i", {
      style: `width: calc((100% - 48px) * ${share / (frame.rows[0].share || 1)})`,
    });
    const cells = sqnr.map((value, column) =>
      h(
        "output",
        { class: frame.schemes[column] !== frame.by && "tl-muted" },
        formatDecibels(value),
      ),
    );
    return h(
      "div",
      { role: "row", onclick: () => send("select", { key }) },
      h("small", {}, at + 1),
      nameLabel(name, label),
      h("span", { class: "tl-sensitivity-bar" }, bar, formatShare(share)),
      cells,
    );
  }

  return (next) => {
    frame = next;
    const content = JSON.stringify([frame.by, frame.basis, frame.rows]);
    if (content !== built) setChildren(list, head(), frame.rows.map(line));
    built = content;
    const selected = chosen();
    frame.rows.forEach((_, at) => (list.children[at + 1].ariaSelected = at === selected));
  };
});
