// Bruls, Huizing and van Wijk's squarified layout: strips along the shorter side, each filled for
// as long as that brings its tiles closer to squares.

/** `[item, {x, y, width, height}]` for items with `nbytes`, which come largest first. */
export function treemap(items, box) {
  const rest = items.filter((item) => item.nbytes > 0);
  const scale = (box.width * box.height) / rest.reduce((sum, item) => sum + item.nbytes, 0);
  const free = { ...box };
  const placed = [];
  while (rest.length && free.width > 0 && free.height > 0) {
    const isColumn = free.width >= free.height;
    const side = isColumn ? free.height : free.width;
    const areas = (count) => rest.slice(0, count).map((item) => item.nbytes * scale);
    let count = 1;
    while (
      count < rest.length &&
      worstAspect(areas(count + 1), side) <= worstAspect(areas(count), side)
    )
      count++;

    const depth = sum(areas(count)) / side;
    let along = 0;
    for (const item of rest.splice(0, count)) {
      const length = (item.nbytes * scale) / depth;
      const tile = isColumn
        ? { x: free.x, y: free.y + along, width: depth, height: length }
        : { x: free.x + along, y: free.y, width: length, height: depth };
      placed.push([item, tile]);
      along += length;
    }
    free[isColumn ? "x" : "y"] += depth;
    free[isColumn ? "width" : "height"] -= depth;
  }
  return placed;
}

/** Layers of one operator type whose names differ only in numbers, largest family first. */
export function familiesOf(layers) {
  const families = new Map();
  for (const layer of layers) {
    const name = layer.name.replace(/\d+/g, "*");
    const identity = `${layer.operator} ${name}`;
    if (!families.has(identity)) families.set(identity, { name, layers: [], nbytes: 0 });
    families.get(identity).layers.push(layer);
    families.get(identity).nbytes += layer.nbytes;
  }
  for (const family of families.values()) family.name = sharedName(family.layers);
  return [...families.values()].sort((a, b) => b.nbytes - a.nbytes);
}

/** A star for each number that varies, so that the 2 of `conv2d` stays. */
function sharedName(layers) {
  const [first, ...others] = layers.map(({ name }) => name.split(/(\d+)/));
  return first.map((part, at) => (others.every((o) => o[at] === part) ? part : "*")).join("");
}

const sum = (values) => values.reduce((total, value) => total + value, 0);

function worstAspect(areas, side) {
  const depth = sum(areas) / side;
  return Math.max(...areas.map((area) => Math.max(area / depth ** 2, depth ** 2 / area)));
}
