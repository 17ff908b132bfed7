// Walks a tree of widgets: boxes and controls are drawn here, and views draw themselves.
import { h } from "../shared/dom.js";
import { CONTROLS } from "./controls.js";

const BOXES = { HBoxModel: "widget-hbox", VBoxModel: "widget-vbox" };

async function render({ model: stage, el, host }) {
  if (!host) return el.append("Upgrade marimo for the live widget, or display its snapshot().");
  const deliver = inOrder();

  /** A widget's element, and `start`, to be called once that is on the page. */
  async function create(id) {
    const model = await stage.widget_manager.get_model(id);
    const kind = model.get("_model_name");
    const link = linkTo(model, deliver);
    let element;
    let start = () => {};
    if (kind in CONTROLS) {
      element = CONTROLS[kind](link);
    } else if (kind in BOXES) {
      element = h("div", { class: `widget-box ${BOXES[kind]}` });
      start = () => link.follow(["children"], filler(element));
    } else {
      element = h("div");
      start = async () => (await host.getWidget(`anywidget:${id}`)).render({ el: element });
    }
    const own = ["jupyter-widgets", ...element.classList];
    link.follow(["_dom_classes"], (added) => (element.className = [...own, ...added].join(" ")));
    link.follow(["tooltip"], (text) => text && (element.title = text));
    return { element, start };
  }

  /** Returns `fill(references)`. Children that stay are not moved, or they would lose the focus. */
  function filler(box) {
    const made = new Map();
    let newest;
    return async (references) => {
      newest = references;
      for (const reference of references) {
        if (!made.has(reference)) made.set(reference, create(reference.replace("IPY_MODEL_", "")));
      }
      const children = await Promise.all(references.map((reference) => made.get(reference)));
      if (references !== newest) return;
      children.forEach((child, at) => {
        if (box.children[at] !== child.element) box.insertBefore(child.element, box.children[at]);
        child.start?.();
        delete child.start;
      });
      while (box.children.length > children.length) box.lastChild.remove();
    };
  }

  await filler(el)([stage.get("root")]);

  // marimo scrolls an output of over 610 px, which would hide the tensor's pictures.
  const output = el.getRootNode().host?.closest(".output-area");
  output?.style.setProperty("max-height", "none");
  return () => output?.style.removeProperty("max-height");
}

/** All that a control needs of its model. */
function linkTo(model, deliver) {
  let isUnsaved = false;
  return {
    get: (name) => model.get(name),
    follow(names, show) {
      const update = () => show(...names.map((name) => model.get(name)));
      for (const name of names) model.on(`change:${name}`, update);
      update();
    },
    set(name, value) {
      if (value === model.get(name)) return;
      model.set(name, value);
      if (isUnsaved) return;
      isUnsaved = true;
      deliver(() => {
        isUnsaved = false;
        model.save_changes();
        return model.send({}); // a save cannot be awaited, but the message behind it can
      });
    },
    send: (event) => deliver(() => model.send({ event })),
  };
}

/** marimo orders only the messages of one model, and a click must not overtake a typed path. */
function inOrder() {
  let last = Promise.resolve();
  return (post) => (last = last.then(post).catch(console.error));
}

export default { render };
