import { defineView } from "../shared/link.js";
import { clamp, h, onKeys, setChildren, tooltip } from "../shared/dom.js";
import { formatBytes, formatDecibels, plural } from "../shared/format.js";
import { COLORINGS } from "./graph_colors.js";
import { READABLE_ZOOM, boxOf, nodesWithin, paintGraph, paintStrip, tensorAt } from "./graph_paint.js";

const [LEAST_ZOOM, MOST_ZOOM, KEY_STEP] = [0.02, 2.5, 90];

export default defineView("graph", ({ el, send }) => {
  const camera = { x: 0, y: 0, zoom: 1 };
  let [frame, scene, coloring, colors, followed] = [null, null, "Operator", null, null];
  let isAsking = false;

  const [stage, strip] = [h("canvas", { class: "tl-graph-stage", "data-painted": 0, "aria-label": "Graph of operators" }), h("canvas", { class: "tl-graph-strip" })];
  const legend = h("div", { class: "tl-caption tl-graph-legend" });
  const subgraphs = h("select", { title: "Subgraph", onchange: () => send("subgraph", { number: subgraphs.selectedIndex }) });
  const button = (text, title, onclick) => h("button", { class: "tl-small-button", title, onclick }, text);
  const colorButtons = Object.keys(COLORINGS).map((name) => button(name, `Color by ${name.toLowerCase()}`, () => recolor(name)));
  const zoomButtons = [button("−", "Zoom out", () => zoomBy(1 / 1.4)), button("+", "Zoom in; or Ctrl and the wheel", () => zoomBy(1.4)), button("Fit", "Show as much as fits", fit)];
  const bar = h("div", { class: "tl-graph-bar" }, searchBox(send), subgraphs, h("span", { class: "tl-spacer" }), h("small", {}, "Color"), colorButtons, h("span"), zoomButtons);
  el.append(bar, h("div", { class: "tl-graph-body" }, stage, strip), legend);
  const tip = tooltip(el);

  const reach = () => [stage.clientWidth / 2 / camera.zoom, stage.clientHeight / 2 / camera.zoom];

  function paint() {
    if (!scene) return;
    const [across, down] = reach();
    const keep = (at, low, high, half) => (high - low < 2 * half - 48 ? (low + high) / 2 : clamp(at, low + half - 24, high - half + 24));
    [camera.x, camera.y] = [keep(camera.x, scene.left, scene.right, across), keep(camera.y, 0, scene.bottom, down)];
    const marks = { colorOf: colors.of, ...(frame.scene === scene.id && frame) };
    paintGraph(stage, scene, camera, marks);
    paintStrip(strip, scene, [camera.y - down, camera.y + down], marks);
    stage.dataset.painted++;
    if (camera.zoom >= READABLE_ZOOM) {
      const around = (screens) => nodesWithin(scene, camera.x - screens * across, camera.y - screens * down, camera.x + screens * across, camera.y + screens * down);
      fetchLabels([...around(1), ...around(4)]);
    }
  }

  async function fetchLabels(wanted) {
    const [asked, nodes] = [scene, [...new Set(wanted)].filter((node) => !scene.labels.has(node))];
    if (isAsking || !nodes.length) return;
    isAsking = true;
    const labels = (await send("labels", { scene: asked.id, nodes })) ?? [];
    isAsking = false;
    for (const [node, label] of labels) asked.labels.set(node, label);
    if (labels.length || asked !== scene) paint();
  }

  function recolor(name) {
    if (!scene) return;
    if (name === "Device" && scene.device?.target !== frame.target) fetchPlaces();
    [coloring, colors] = [name, COLORINGS[name](scene, el)];
    for (const choice of colorButtons) choice.ariaPressed = choice.textContent === name;
    setChildren(legend, colors.legend, h("span", { class: "tl-spacer" }), plural(scene.family.length, "node"));
    paint();
  }

  async function fetchPlaces() {
    const device = await send("places");
    if (device?.scene !== scene.id || device.target !== frame.target) return;
    scene.device = device;
    recolor(coloring);
  }

  function panBy(dx, dy) {
    [camera.x, camera.y] = [camera.x + dx / camera.zoom, camera.y + dy / camera.zoom];
    tip.hide();
    paint();
  }

  function zoomBy(factor, [x, y] = [camera.x, camera.y]) {
    const shrink = camera.zoom / clamp(camera.zoom * factor, LEAST_ZOOM, MOST_ZOOM);
    Object.assign(camera, { x: x + (camera.x - x) * shrink, y: y + (camera.y - y) * shrink, zoom: camera.zoom / shrink });
    paint();
  }

  function fit() {
    if (scene) zoomBy(Math.min(1, (stage.clientHeight - 50) / scene.bottom, (stage.clientWidth - 50) / (scene.right - scene.left)) / camera.zoom);
  }

  const pointed = (event) => [camera.x + (event.offsetX - stage.clientWidth / 2) / camera.zoom, camera.y + (event.offsetY - stage.clientHeight / 2) / camera.zoom];

  function under(event) {
    const [x, y] = pointed(event);
    const [node] = scene ? nodesWithin(scene, x, y, x, y) : [];
    const label = scene?.labels.get(node);
    if (node != null && !label) fetchLabels([node]);
    return label && { node, label, tensor: tensorAt(label, y - boxOf(scene, node)[1]) };
  }

  function hover(event) {
    const { node, label, tensor } = under(event) ?? {};
    stage.style.cursor = tensor ? "pointer" : "";
    if (!tensor) return tip.hide();
    const sqnr = scene.sqnr[node];
    tip.show(event, tensor.name || "(unnamed)", [
      label.operator != null && [`operator ${label.operator}`, label.title],
      [tensor.role, `${tensor.dtype} ${tensor.shape}`],
      ["size", formatBytes(tensor.nbytes)],
      ...label.options.slice(0, 8),
      !Number.isNaN(sqnr) && ["SQNR added here", formatDecibels(sqnr)],
    ]);
  }

  function pick(event) {
    const tensor = under(event)?.tensor;
    if (!tensor) return;
    followed = `${scene.subgraph} ${tensor.id}`; // stay here, though other nodes may share the tensor
    send("select", { tensor: tensor.id });
  }

  onDrag(stage, (event, dx, dy) => panBy(-dx, -dy), pick, hover);
  const jump = (event) => scene && panBy(0, (((event.offsetY - 6) / (strip.clientHeight - 12)) * scene.bottom - camera.y) * camera.zoom);
  onDrag(strip, jump, jump);
  stage.addEventListener("pointerleave", tip.hide);
  stage.addEventListener("wheel", (event) => {
    const isZoom = event.ctrlKey || event.metaKey;
    if (!isZoom && stage.getRootNode().activeElement !== stage) return; // until it is clicked, the notebook scrolls
    event.preventDefault();
    if (isZoom) zoomBy(Math.exp(-clamp(event.deltaY, -40, 40) / 150), pointed(event));
    else panBy(event.deltaX, event.deltaY);
  }, { passive: false });
  onKeys(stage, {
    ArrowUp: () => panBy(0, -KEY_STEP),
    ArrowDown: () => panBy(0, KEY_STEP),
    ArrowLeft: () => panBy(-KEY_STEP, 0),
    ArrowRight: () => panBy(KEY_STEP, 0),
    "+": () => zoomBy(1.4),
    "-": () => zoomBy(1 / 1.4),
    0: fit,
  });

  /** Bring a new selection on screen, if it is not there already. */
  function follow() {
    if (frame.node == null || `${frame.subgraph} ${frame.tensor}` === followed) return;
    followed = `${frame.subgraph} ${frame.tensor}`;
    const [[x, y, width, height], [across, down]] = [boxOf(scene, frame.node), reach()];
    if (Math.abs(x + width / 2 - camera.x) > across - width / 2) camera.x = x + width / 2;
    if (Math.abs(y + height / 2 - camera.y) > down - height / 2) camera.y = y + height / 2;
  }

  async function fetchScene() {
    const next = await send("scene");
    if (!next) return;
    if (next.subgraph !== scene?.subgraph) Object.assign(camera, { x: 0, y: 0 });
    scene = { ...next, ...extentOf(next), labels: new Map() };
    setChildren(subgraphs, scene.subgraphs.map((name, at) => h("option", {}, `${at}: ${name || "subgraph"}`)));
    [subgraphs.selectedIndex, subgraphs.hidden] = [scene.subgraph, scene.subgraphs.length < 2];
    if (frame.scene === scene.id) follow();
    recolor(coloring);
  }

  return (next) => {
    frame = next;
    if (frame.scene !== scene?.id) return fetchScene();
    follow();
    recolor(coloring);
  };
});

function extentOf({ boxes, routes }) {
  let [left, right, bottom] = [-1, 1, 1];
  for (let at = 0; at < boxes.length; at += 4) {
    [left, right, bottom] = [Math.min(left, boxes[at]), Math.max(right, boxes[at] + boxes[at + 2]), Math.max(bottom, boxes[at + 1] + boxes[at + 3])];
  }
  for (let at = 2; at < routes.length; at += 7) [left, right] = [Math.min(left, routes[at]), Math.max(right, routes[at])];
  return { left, right, bottom };
}

/** Typing selects the first match, and Enter the next (with Shift, the one before). */
function searchBox(send) {
  let step = 0;
  const tally = h("small", { class: "tl-graph-tally" });
  async function find(next) {
    step = next;
    const { count, at } = (await send("find", { text: input.value, step })) ?? {};
    tally.textContent = count ? `${at + 1} of ${count}` : input.value.trim() && "No match in this subgraph";
  }
  const input = h("input", { type: "search", placeholder: "Find a name, a number or #3", oninput: () => find(0) });
  onKeys(input, { Enter: (event) => find(step + (event.shiftKey ? -1 : 1)) });
  return [input, tally];
}

/** Tell a drag from a click, by whether the pointer moved more than a few pixels. */
function onDrag(element, drag, click, hover) {
  let last = null;
  let hasMoved = false;
  element.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    element.setPointerCapture(event.pointerId);
    [last, hasMoved] = [event, false];
  });
  element.addEventListener("pointermove", (event) => {
    if (!last) return hover?.(event);
    const [dx, dy] = [event.clientX - last.clientX, event.clientY - last.clientY];
    hasMoved ||= Math.hypot(dx, dy) > 3;
    if (hasMoved) drag((last = event), dx, dy);
  });
  element.addEventListener("pointerup", (event) => last && !hasMoved && click(event));
  element.addEventListener("lostpointercapture", () => (last = null));
}
