// From a heatmap's cells to pixels.
import { h } from "../shared/dom.js";
import { formatNumber } from "../shared/format.js";
import { inkOn, ramp } from "../shared/colors.js";

const USUAL_SHARE = 0.72; // of a ramp; the rest is for outliers
const MOST_MARKS = 300;
const SPECIALS = [
  { label: "NaN", mark: "×", rgb: [255, 0, 170], test: Number.isNaN },
  {
    label: "infinite",
    mark: "∞",
    rgb: [0, 229, 255],
    test: (value) => Math.abs(value) === Infinity,
  },
];

/**
 * How a pane's values become colors. Single values keep their sign. The sign of a pooled cell
 * is an accident, and would only add noise, so those show magnitudes.
 */
export function paletteOf(frame, at, element) {
  const {
    cells,
    limits: [least, usual, largest],
  } = frame.panes[at];
  const pooled = frame.step[0] * frame.step[1] > 1;
  const colors = ramp(pooled ? (at === 2 ? "error" : "magnitude") : "signed", element);
  const floor = pooled && least < usual && least > usual / 20 ? least : 0;
  const knee = Math.max(USUAL_SHARE, (usual - floor) / (largest - floor));
  const level = (size) =>
    size <= usual
      ? (knee * (size - floor)) / (usual - floor)
      : knee + ((1 - knee) * (size - usual)) / (largest - usual || 1);

  function rgb(value) {
    if (!Number.isFinite(value)) return SPECIALS.find(({ test }) => test(value)).rgb;
    return colors.rgb(
      pooled ? level(Math.abs(value)) : 0.5 + (Math.sign(value) * level(Math.abs(value))) / 2,
    );
  }

  const specials = cells.every(Number.isFinite)
    ? []
    : SPECIALS.filter(({ test }) => cells.some(test));
  const title = `${pooled ? "Magnitudes" : "Real values"}; 98% are within ${formatNumber(usual, 3)}`;
  const legend = [
    specials.map(({ label, rgb }) =>
      h("span", { class: "tl-swatch", style: `--tint: rgb(${rgb})` }, label),
    ),
    h(
      "span",
      { class: "tl-heatmap-legend", title },
      formatNumber(pooled ? floor : -largest, 2),
      h("i", { style: `background: ${colors.css}` }),
      formatNumber(largest, 2),
    ),
  ];
  return {
    rgb,
    legend,
    hasSpecials: specials.length > 0,
    id: `${colors.css}${floor},${usual},${largest}`,
  };
}

/** Paint pane `at` of each frame in `layers`, one over the other, into a chart's plotting area. */
export function paintPane(canvas, chart, layers, at, palette) {
  const { left, right, top, bottom } = chart;
  const ratio = window.devicePixelRatio;
  canvas.style.cssText = `left: ${left}px; top: ${top}px; width: ${right - left}px; height: ${bottom - top}px`;
  canvas.width = Math.max(1, (right - left) * ratio);
  canvas.height = Math.max(1, (bottom - top) * ratio);
  const pen = canvas.getContext("2d");
  pen.setTransform(ratio, 0, 0, ratio, -left * ratio, -top * ratio);
  pen.imageSmoothingEnabled = false;
  pen.textAlign = "center";
  pen.textBaseline = "middle";
  pen.font = `10px ${getComputedStyle(canvas).fontFamily}`;

  for (const frame of layers) {
    const [rows, columns] = frame.size;
    const [x, y] = [chart.x(frame.columns[0]), chart.y(frame.rows[0])];
    const width = chart.x(frame.columns[0] + frame.step[1]) - x;
    const height = chart.y(frame.rows[0] + frame.step[0]) - y;
    const pane = frame.panes[at];
    pen.drawImage(imageOf(pane, frame.size, palette), x, y, width * columns, height * rows);

    const middle = (cell) => [
      x + ((cell % columns) + 0.5) * width,
      y + (Math.floor(cell / columns) + 0.5) * height,
    ];
    if (width >= 44 && height >= 13) writeValues(pen, pane.cells, middle, palette);
    else if (!frame.draft) markExtremes(pen, pane, middle, palette, Math.min(width, height) < 6);
  }
}

/** A pixel per cell, kept with the cells so that a pan only moves it. */
function imageOf(pane, [rows, columns], palette) {
  if (pane.paintedWith !== palette.id) {
    const image = new ImageData(columns, rows);
    pane.cells.forEach((value, cell) => {
      const color = palette.rgb(value);
      for (let part = 0; part < 4; part++)
        image.data[4 * cell + part] = part < 3 ? color[part] : 255;
    });
    pane.image = h("canvas", { width: columns, height: rows });
    pane.image.getContext("2d").putImageData(image, 0, 0);
    pane.paintedWith = palette.id;
  }
  return pane.image;
}

function writeValues(pen, cells, middle, palette) {
  cells.forEach((value, cell) => {
    pen.fillStyle = inkOn(palette.rgb(value));
    pen.fillText(formatNumber(value, Math.abs(value) < 0.01 ? 2 : 3), ...middle(cell));
  });
}

/** One cell is easy to miss: give NaN and infinity a mark, and ring a lone outlier. */
function markExtremes(pen, { cells, limits: [, usual] }, middle, palette, isSmall) {
  const circle = (cell, radius) => {
    pen.beginPath();
    pen.arc(...middle(cell), radius, 0, 2 * Math.PI);
  };
  const size = (cell) => (Number.isFinite(cells[cell]) ? Math.abs(cells[cell]) : 0);
  const peak = cells.reduce((best, _, cell) => (size(cell) > size(best) ? cell : best), 0);
  if (isSmall && size(peak) > 2 * usual) {
    circle(peak, 6);
    for (const [color, width] of [
      ["#10141b", 3],
      ["#ffffff", 1.5],
    ]) {
      Object.assign(pen, { strokeStyle: color, lineWidth: width });
      pen.stroke();
    }
  }
  const odd = palette.hasSpecials
    ? [...cells.keys()].filter((cell) => !Number.isFinite(cells[cell]))
    : [];
  for (const cell of odd.length > MOST_MARKS ? [] : odd) {
    const { mark, rgb } = SPECIALS.find(({ test }) => test(cells[cell]));
    circle(cell, 6);
    pen.fillStyle = `rgb(${rgb})`;
    pen.fill();
    pen.fillStyle = inkOn(rgb);
    pen.fillText(mark, ...middle(cell));
  }
}
