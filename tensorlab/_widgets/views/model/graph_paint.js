// Painting a graph on a canvas. Sizes match `_render/diagram.py`.

const [TITLE_HEIGHT, CONSTANT_HEIGHT, NODE_PADDING] = [26, 17, 9];
export const READABLE_ZOOM = 0.42;

/** A canvas's context at the screen's resolution, and `css`, which resolves `var(--name)`. */
export function prepareCanvas(canvas) {
  const [width, height, density] = [canvas.clientWidth, canvas.clientHeight, devicePixelRatio];
  [canvas.width, canvas.height] = [width * density, height * density];
  const pen = canvas.getContext("2d");
  pen.scale(density, density);
  const [style, known] = [getComputedStyle(canvas), new Map()];
  const css = (value) => {
    if (!value.startsWith("var(")) return value;
    return known.get(value) ?? known.set(value, style.getPropertyValue(value.slice(4, -1))).get(value);
  };
  return { pen, css, width, height };
}

export const boxOf = (scene, node) => scene.boxes.subarray(4 * node, 4 * node + 4);

/** The nodes that touch a rectangle. */
export function nodesWithin({ boxes }, left, top, right, bottom) {
  const found = [];
  for (let at = 0; at < boxes.length; at += 4) {
    if (boxes[at + 1] <= bottom && boxes[at + 1] + boxes[at + 3] >= top && boxes[at] <= right && boxes[at] + boxes[at + 2] >= left) found.push(at / 4);
  }
  return found;
}

/** The label of the tensor at a height within a node: one of its constants, or else its result. */
export function tensorAt(label, below) {
  return label.constants[Math.floor((below - TITLE_HEIGHT - 3) / CONSTANT_HEIGHT)] ?? label.tensors[0];
}

export function paintGraph(canvas, scene, camera, { colorOf, node: chosenNode, tensor: chosenTensor }) {
  const { pen, css, width, height } = prepareCanvas(canvas);
  const { x, y, zoom } = camera;
  const [left, top, right, bottom] = [x - width / 2 / zoom, y - height / 2 / zoom, x + width / 2 / zoom, y + height / 2 / zoom];
  pen.scale(zoom, zoom);
  pen.translate(-left, -top);
  pen.textBaseline = "middle";

  for (const isChosen of [false, true]) {
    pen.strokeStyle = pen.fillStyle = css(isChosen ? "var(--tl-accent)" : "var(--tl-series-0)");
    pen.lineWidth = Math.max(isChosen ? 2 : 1.1, 0.6 / zoom);
    scene.carried.forEach((tensor, link) => {
      const [from, to] = [scene.routes[7 * link + 1], scene.routes[7 * link + 6]];
      if ((tensor === chosenTensor) === isChosen && Math.max(from, to) >= top && Math.min(from, to) <= bottom) {
        paintEdge(pen, scene.routes.subarray(7 * link, 7 * link + 7));
      }
    });
  }
  for (const node of nodesWithin(scene, left, top - 30, right, bottom)) {
    const label = zoom >= READABLE_ZOOM && scene.labels.get(node);
    paintNode(pen, css, boxOf(scene, node), css(colorOf(node) ?? "var(--tl-edge)"), node === chosenNode, zoom);
    if (label) paintWords(pen, css, boxOf(scene, node), label, chosenTensor);
  }
}

function paintEdge(pen, [x0, y0, lane, laneTop, laneBottom, x1, y1]) {
  const bend = (xa, ya, xb, yb) => pen.bezierCurveTo(xa, (ya + yb) / 2, xb, (ya + yb) / 2, xb, yb);
  const turn = Math.max(y0, laneTop - 32);
  pen.beginPath();
  pen.moveTo(x0, y0);
  pen.lineTo(x0, turn);
  bend(x0, turn, lane, laneTop);
  pen.lineTo(lane, laneBottom);
  bend(lane, laneBottom, x1, y1 - 6);
  pen.stroke();
  pen.fill(new Path2D(`M${x1} ${y1 - 0.5}l-3.6 -6.5h7.2z`));
}

function paintNode(pen, css, [x, y, width, height], color, isChosen, zoom) {
  const shape = (boxHeight, radii) => {
    pen.beginPath();
    pen.roundRect(x, y, width, boxHeight, radii);
  };
  const fill = (style, alpha) => {
    [pen.fillStyle, pen.globalAlpha] = [style, alpha];
    pen.fill();
    pen.globalAlpha = 1;
  };
  shape(height, 7);
  fill(zoom < READABLE_ZOOM ? color : css("var(--tl-bg)"), 1);
  pen.strokeStyle = isChosen ? css("var(--tl-accent)") : color;
  pen.lineWidth = isChosen ? Math.max(2.4, 2 / zoom) : 1.1;
  pen.stroke();
  shape(TITLE_HEIGHT, height > TITLE_HEIGHT ? [7, 7, 0, 0] : 7);
  fill(color, 0.3);
}

function paintWords(pen, css, [x, y, width, height], label, chosenTensor) {
  const [sans, mono] = [css("var(--tl-font)"), css("var(--tl-mono)")];
  const [start, end] = [x + NODE_PADDING, x + width - NODE_PADDING];
  const write = (text, atX, atY, room, font, color, align = "left") => {
    [pen.font, pen.fillStyle, pen.textAlign] = [font, css(`var(--tl-${color})`), align];
    const shown = shortened(pen, text, room);
    pen.fillText(shown, atX, atY);
    return pen.measureText(shown).width;
  };

  const middle = y + TITLE_HEIGHT / 2 + 0.5;
  let used = write(label.title, start, middle, end - start, `600 11px ${sans}`, "ink");
  if (label.activation) used += write(` + ${label.activation}`, start + used, middle, end - start - used, `10px ${sans}`, "ink");
  write(label.tensors[0]?.label ?? "", end, middle, end - start - used - 10, `10px ${mono}`, "muted", "right");

  const lineAt = (row) => y + TITLE_HEIGHT + 3 + (row + 0.5) * CONSTANT_HEIGHT;
  label.constants.forEach(({ id, role, shape, dtype }, row) => {
    const [color, weight] = id === chosenTensor ? ["accent", 650] : ["ink", 400];
    write(role, start, lineAt(row), 62, `${weight} 10.5px ${sans}`, id === chosenTensor ? color : "muted");
    const taken = write(dtype, end, lineAt(row), 70, `10px ${sans}`, "muted", "right");
    write(shape, start + 62, lineAt(row), end - start - 68 - taken, `${weight} 10.5px ${sans}`, color);
  });
  if (label.more) write(`and ${label.more} more`, start, lineAt(label.constants.length), width, `10.5px ${sans}`, "muted");

  if (label.title !== "output") {
    const isChosen = label.tensors.some(({ id }) => id === chosenTensor);
    const writeShapes = (color) => write(label.shapes, x + width / 2 - 7, y + height + 10, width / 2, `10px ${sans}`, color, "right");
    const extent = writeShapes("surface");
    pen.fillRect(x + width / 2 - 9 - extent, y + height + 4, extent + 4, 12); // hides edges that pass under the text
    writeShapes(isChosen ? "accent" : "muted");
  }
}

/** The end of a text; or the start of a name that was cut down to begin where it differs. */
function shortened(pen, text, room) {
  const width = pen.measureText(text).width;
  if (width <= room) return text;
  const letters = [...text];
  const kept = Math.floor((letters.length * room) / width) - 1;
  if (kept < 3) return "";
  if (text.includes("…")) return `${letters.slice(letters[0] === "…" ? 1 : 0).slice(0, kept).join("")}…`;
  return `…${letters.slice(-kept).join("")}`;
}

/** The whole graph squeezed into a strip, with the part that is on screen. */
export function paintStrip(canvas, scene, [top, bottom], { colorOf, node: chosen }) {
  const { pen, css, width, height } = prepareCanvas(canvas);
  const [across, down] = [(width - 12) / (scene.right - scene.left), (height - 12) / scene.bottom];
  const place = (node) => {
    const [x, y, boxWidth, boxHeight] = boxOf(scene, node);
    return [6 + (x - scene.left) * across, 6 + y * down, Math.max(boxWidth * across - 1, 1), Math.max(boxHeight * down, 1)];
  };
  scene.family.forEach((_, node) => {
    pen.fillStyle = css(colorOf(node) ?? "var(--tl-line)");
    pen.fillRect(...place(node));
  });
  [pen.strokeStyle, pen.lineWidth] = [css("var(--tl-ink)"), 2];
  if (chosen != null) pen.strokeRect(...place(chosen));
  const [from, to] = [Math.max(1, 6 + top * down), Math.min(height - 1, 6 + bottom * down)];
  [pen.strokeStyle, pen.lineWidth] = [css("var(--tl-accent)"), 1.5];
  pen.strokeRect(2, from, width - 4, Math.max(to - from, 3));
}
