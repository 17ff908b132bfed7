import { defineView } from "../shared/link.js";
import { h, setChildren } from "../shared/dom.js";
import { picture } from "../shared/reports.js";

export default defineView("samples", ({ el }) => (frame) => {
  const withoutReference = frame.is_quantized
    ? "Type the path of the float model that this one was made from. Without it, the error of the weights cannot be seen."
    : "None is needed to quantize this model. If it is quantized already, type the path of the float one.";
  const withoutData =
    "Type the path of a folder of photos, or of a .npy, .npz or HDF5 file. Class folders or a labels.csv give the labels.";
  setChildren(
    el,
    h(
      "div",
      { class: "tl-cards" },
      card("Model", frame.model),
      card("Reference", frame.reference, withoutReference),
      card("Data", frame.data, withoutData),
    ),
    frame.data?.caveat && h("p", { class: "tl-caveat" }, frame.data.caveat),
    h("div", { class: "tl-gallery" }, frame.samples.map(tile)),
  );
});

function card(role, about, hint) {
  const lines = about
    ? [h("b", { title: about.title }, about.title), about.facts.map((fact) => fact && h("p", {}, fact))]
    : h("p", {}, hint);
  return h("div", { class: !about && "tl-card-missing" }, h("small", {}, role), lines);
}

function tile({ picture: url, name, label }) {
  return h("div", { title: name }, picture(url), h("p", { class: !label && "tl-muted" }, label ?? name));
}
