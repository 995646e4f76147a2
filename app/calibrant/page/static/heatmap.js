// Matrices side by side on one colour scale.

import { html } from "./dom.js";
import { number } from "./format.js";

const [NEGATIVE, ZERO, POSITIVE] = [[33, 94, 176], [247, 247, 247], [186, 38, 48]];

function colour(share) {
  const end = share < 0 ? NEGATIVE : POSITIVE;
  const weight = Math.min(1, Math.abs(share));
  return ZERO.map((zero, channel) => zero + weight * (end[channel] - zero));
}

function heatmap(title, matrix, names, limit) {
  const size = matrix.length;
  const mousemove = ({ target, offsetX, offsetY }) => {
    const cell = (offset) => Math.max(0, Math.min(size - 1, Math.floor((size * offset) / target.clientWidth)));
    const [row, column] = [cell(offsetY), cell(offsetX)];
    target.title = `${names[row]} and ${names[column]}: ${number(matrix[row][column])}`;
  };
  const canvas = html("canvas", { width: size, height: size, role: "img", "aria-label": title, mousemove });
  const pixels = Uint8ClampedArray.from(matrix.flat().flatMap((value) => [...colour(value / limit), 255]));
  canvas.getContext("2d").putImageData(new ImageData(pixels, size), 0, 0);
  return html("figure", {}, html("figcaption", {}, title), canvas);
}

/** `matrices` maps titles to square matrices, whose rows and columns are `names`. */
export function heatmaps(matrices, names) {
  // The scale ends short of the largest entry, or one output with a huge variance would bleach the rest.
  const sizes = Float64Array.from(Object.values(matrices).flat(2), Math.abs).sort();
  const limit = sizes[Math.floor(0.95 * sizes.length)] || sizes.at(-1) || 1;
  return [
    html("div", { class: "maps" }, Object.entries(matrices).map(([title, matrix]) => heatmap(title, matrix, names, limit))),
    html("p", { class: "muted" }, `Blue is −${number(limit, 2)} or less, white is 0, and red is ${number(limit, 2)} or more.`),
  ];
}
