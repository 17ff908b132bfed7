// The stock controls that `Kit` makes, with the elements and classes that ipywidgets gives them.
import { h, setChildren } from "../shared/dom.js";

/** By the name of its model, a function from a link (see stage.js) to the control's element. */
export const CONTROLS = {
  ButtonModel: button,
  CheckboxModel: checkbox,
  DropdownModel: dropdown,
  FloatTextModel: (link) => numberField(link, Number),
  IntSliderModel: intSlider,
  IntTextModel: (link) => numberField(link, Math.trunc),
  SelectionSliderModel: selectionSlider,
  TextModel: textField,
  ToggleButtonsModel: toggleButtons,
};

function button(link) {
  const element = h("button", { class: "jupyter-button", onclick: () => link.send("click") });
  link.follow(["description", "icon", "disabled"], (text, icon, disabled) => {
    setChildren(element, icon && h("i", { class: `fa-${icon}` }), text);
    element.disabled = disabled;
  });
  return element;
}

function checkbox(link) {
  const input = h("input", { type: "checkbox", onchange: () => link.set("value", input.checked) });
  const label = h("label");
  link.follow(["value"], (value) => (input.checked = value));
  link.follow(["description"], (text) => setChildren(label, input, text));
  link.follow(["disabled"], (disabled) => (input.disabled = disabled));
  return h("div", { class: "widget-inline-hbox widget-checkbox" }, label);
}

function dropdown(link) {
  const select = h("select", { onchange: () => link.set("index", select.selectedIndex) });
  link.follow(["_options_labels", "index"], (labels, index) => {
    setChildren(select, labels.map((label) => h("option", {}, label)));
    select.selectedIndex = index ?? -1;
  });
  return labelled(link, "widget-dropdown", select);
}

function toggleButtons(link) {
  const row = h("div");
  const toggle = (label, index) => {
    const onclick = () => link.set("index", index);
    return h("button", { class: "jupyter-button widget-toggle-button", onclick }, label);
  };
  link.follow(["_options_labels"], (labels) => setChildren(row, labels.map(toggle)));
  link.follow(["index", "_options_labels"], (index) =>
    [...row.children].forEach((each, at) => each.classList.toggle("mod-active", at === index)),
  );
  return h("div", { class: "widget-inline-hbox" }, row);
}

function textField(link) {
  const commit = () => link.set("value", input.value);
  const input = h("input", {
    type: "text",
    oninput: () => link.get("continuous_update") && commit(),
    onchange: commit,
    onkeydown: ({ key, isComposing }) => {
      if (key !== "Enter" || isComposing) return;
      commit();
      link.send("submit");
    },
  });
  link.follow(["value"], (value) => (input.value = value));
  link.follow(["placeholder"], (text) => (input.placeholder = text));
  return labelled(link, "widget-text", input);
}

function numberField(link, convert) {
  const onchange = () => {
    if (Number.isFinite(input.valueAsNumber)) link.set("value", convert(input.valueAsNumber));
    input.value = link.get("value");
  };
  const input = h("input", { type: "number", step: link.get("step") ?? "any", onchange });
  link.follow(["value"], (value) => (input.value = value));
  return labelled(link, "widget-text", input);
}

function intSlider(link) {
  const { element, show } = slider(link, "value");
  link.follow(["min", "max", "value"], (min, max, value) => show(min, max, value, value));
  return element;
}

function selectionSlider(link) {
  const { element, show } = slider(link, "index");
  link.follow(["_options_labels", "index"], (labels, index) =>
    show(0, labels.length - 1, index, labels[index]),
  );
  return element;
}

function slider(link, trait) {
  const input = h("input", {
    type: "range",
    class: "slider-container",
    oninput: () => link.set(trait, input.valueAsNumber),
  });
  const readout = h("div", { class: "widget-readout", hidden: !link.get("readout") });
  function show(min, max, value, text) {
    Object.assign(input, { min, max, value });
    readout.textContent = text;
  }
  return { element: labelled(link, "widget-hslider", input, readout), show };
}

function labelled(link, kind, input, ...rest) {
  const label = h("span", { class: "widget-label" });
  link.follow(["description"], (text) => setChildren(label, text).toggleAttribute("hidden", !text));
  link.follow(["disabled"], (disabled) => (input.disabled = disabled));
  return h("label", { class: `widget-inline-hbox ${kind}` }, label, input, rest);
}
