// The browser's half of `View` in base.py.
import { h } from "./dom.js";

const REFINE_AFTER = 140; // ms without a new frame
const GIVE_UP_AFTER = 20000; // ms: an answer can be lost when the kernel reconnects
const TYPED_ARRAYS = { float32: Float32Array, float64: Float64Array, uint8: Uint8Array };

/**
 * Define a view. `setup({el, send, redraw, signal})` builds it and returns `draw(frame)`, which
 * also runs when the size or the theme changes. Empty and error frames never reach it.
 * After each frame the root's `data-rev` counts up, and `data-state` names the frame's kind.
 */
export function defineView(name, setup) {
  function render({ model, el: host }) {
    const el = h("div", { class: "tl-content" });
    const note = h("div", { class: "tl-note" });
    const root = h("div", { class: `tl-view tl-${name}`, "data-rev": 0 }, el, note);
    host.append(root);

    const lifetime = new AbortController();
    const { signal } = lifetime;
    const client = Math.random().toString(36).slice(2);
    const send = connect(model, client, signal, (isBusy) => (root.ariaBusy = isBusy));
    const refiner = whenIdle(() => send("refine"), signal);
    const draw = setup({ el, send, redraw, signal });
    let frame = null;

    function redraw() {
      if (frame && root.clientWidth) draw(frame);
    }

    function show(next) {
      const state = ["error", "empty", "draft"].find((kind) => next[kind]) ?? "exact";
      root.dataset.state = state;
      note.textContent = next.error ?? next.empty ?? "";
      frame = note.textContent ? null : next;
      redraw();
      refiner(state === "draft");
      root.dataset.rev++;
    }

    window.addEventListener(`tensorlab:${client}`, (event) => show(event.detail), { signal });
    const resize = (width, height) => send("resize", { client, width, height });
    const sizes = new ResizeObserver(() => {
      redraw();
      resize(root.clientWidth, root.clientHeight);
    });
    sizes.observe(root);
    const themes = new MutationObserver(redraw);
    themes.observe(document.body, {
      attributeFilter: ["data-jp-theme-light", "data-vscode-theme-kind", "data-theme"],
    });

    return () => {
      sizes.disconnect();
      themes.disconnect();
      if (model.widget_manager) resize(0, 0).catch(() => {}); // the kernel may be gone
      lifetime.abort();
    };
  }
  return { render };
}

/** Calls to the kernel: one in flight, and of those that wait the newest of each name wins. */
function connect(model, client, signal, onBusy) {
  const waiting = new Map();
  let flying = null;
  let count = 0;

  function next() {
    clearTimeout(flying?.timer);
    flying = null;
    onBusy(waiting.size > 0);
    if (!waiting.size || signal.aborted) return;
    const [call, { args, resolve }] = waiting.entries().next().value;
    waiting.delete(call);
    flying = { id: `${client}:${count++}`, resolve, timer: setTimeout(next, GIVE_UP_AFTER) };
    model.send({ id: flying.id, call, args });
  }

  function receive(message, buffers) {
    const { id, result, frames } = decode(message, buffers);
    if (flying && id === flying.id) {
      flying.resolve(result);
      next();
    }
    // The frames may be for other views, which are other modules: events are what they share.
    for (const { to, frame } of frames) {
      for (const other of to)
        window.dispatchEvent(new CustomEvent(`tensorlab:${other}`, { detail: { ...frame } }));
    }
  }

  model.on("msg:custom", receive);
  signal.addEventListener("abort", () => model.off("msg:custom", receive));
  return (call, args = {}) =>
    new Promise((resolve) => {
      waiting.set(call, { args, resolve });
      if (!flying) next();
    });
}

function decode(value, buffers) {
  if (value === null || typeof value !== "object") return value;
  if (Array.isArray(value)) return value.map((item) => decode(item, buffers));
  if (value.$number) return Number(value.$number);
  if (value.$array) {
    // Copied, since a view into the message need not be aligned.
    const { buffer, byteOffset, byteLength } = buffers[value.at];
    return new TYPED_ARRAYS[value.$array](buffer.slice(byteOffset, byteOffset + byteLength));
  }
  return Object.fromEntries(
    Object.entries(value).map(([key, item]) => [key, decode(item, buffers)]),
  );
}

/** Returns `want(bool)`. A wanted action runs after a pause, once nothing is being dragged. */
function whenIdle(action, signal) {
  let wanted = false;
  let held = false;
  let timer;

  function want(value) {
    wanted = value;
    clearTimeout(timer);
    if (wanted && !held) timer = setTimeout(action, REFINE_AFTER);
  }

  for (const type of ["pointerdown", "pointerup", "pointercancel", "dragend"]) {
    const listener = () => {
      held = type === "pointerdown";
      want(wanted);
    };
    window.addEventListener(type, listener, { capture: true, signal });
  }
  signal.addEventListener("abort", () => want(false));
  return want;
}
