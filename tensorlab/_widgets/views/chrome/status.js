import { defineView } from "../shared/link.js";
import { h, setChildren } from "../shared/dom.js";
import { formatCount } from "../shared/format.js";
import { mindThePage } from "../shared/page.js";

const SIGNS = { done: "✓", note: "i", warning: "!", error: "!" };

export default defineView("status", ({ el, send, signal }) => {
  // Built once: a button that is replaced with every step of progress could not be clicked.
  const [words, bar] = [h("span", { class: "tl-status-words" }), h("progress")];
  const cancel = h("button", { class: "tl-small-button", onclick: () => send("cancel") }, "Cancel");
  const job = h("div", { "data-kind": "job" }, words, bar, cancel);
  const message = h("div", { role: "status" });
  const style = h("style");
  el.append(job, message, style);
  mindThePage(el, signal);

  return (frame) => {
    if (!style.textContent) style.textContent = `.${frame.still} { display: none; }`;
    job.hidden = !frame.job;
    message.hidden = !frame.message;
    if (frame.job) {
      const { title, step, done, total, is_cancelled: isCancelled } = frame.job;
      const count = total
        ? ` ${formatCount(done)} of ${formatCount(total)}`
        : done
          ? ` ${formatCount(done)}`
          : "";
      setChildren(
        words,
        h("b", {}, title),
        isCancelled ? " · stopping…" : step && ` · ${step === title ? "" : step}${count}`,
      );
      if (total) bar.value = done / total;
      else bar.removeAttribute("value");
      cancel.disabled = isCancelled;
    }
    if (frame.message) {
      const { kind, text } = frame.message;
      message.dataset.kind = kind;
      const dismiss = h(
        "button",
        { class: "tl-status-dismiss", title: "Dismiss", onclick: () => send("dismiss") },
        "×",
      );
      setChildren(
        message,
        h("i", {}, SIGNS[kind]),
        h("span", { class: "tl-status-words" }, text),
        dismiss,
      );
    }
  };
});
