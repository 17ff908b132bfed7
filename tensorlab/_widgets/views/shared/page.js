// How a widget gets on with the notebook around it. One view of each widget calls this.

/** `el` is any element of the widget. */
export function mindThePage(el, signal) {
  const listen = (type, listener) =>
    window.addEventListener(
      type,
      (event) => {
        const app = el.closest(".tl-app");
        const [target] = event.composedPath(); // marimo puts the widget in a shadow root
        if (app?.contains(target)) listener(event, target, app);
      },
      { capture: true, signal },
    );

  // Or Notebook 7 takes the arrow keys from a slider, and "d d" on a button deletes the cell.
  listen("focusin", (_, target) => target.setAttribute("data-lm-suppress-shortcuts", "true"));

  listen("keydown", (event, target, app) => {
    const { key, code, keyCode, ctrlKey, metaKey, shiftKey } = event;
    if ((ctrlKey || metaKey) && key.toLowerCase() === "s") {
      // Saving is the one shortcut that stays the notebook's.
      const same = { key, code, keyCode, ctrlKey, metaKey, shiftKey, bubbles: true, cancelable: true };
      if (!app.parentElement.dispatchEvent(new KeyboardEvent("keydown", same))) event.preventDefault();
    } else if (key === "Enter" && target.matches(".widget-text input")) {
      // ipywidgets reports Enter before the text, and the kernel would act on the old one.
      target.dispatchEvent(new Event("change", { bubbles: true }));
    }
  });

  // The second half of a double click may land on a button that the first half put there.
  listen("click", (event, target) => {
    const actsOnce = target.closest(".tl-primary, [class*='tl-files-'] button");
    if (actsOnce && event.detail > 1) event.stopPropagation();
  });
}
