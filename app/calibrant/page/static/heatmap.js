// Correlation matrices, side by side.

import { html } from "./dom.js";
import { number } from "./format.js";

const [NEGATIVE, ZERO, POSITIVE] = [[33, 94, 176], [247, 247, 247], [186, 38, 48]];
const OPAQUE = 255;

function pixel(value) {
  const end = value < 0 ? NEGATIVE : POSITIVE;
  return [...ZERO.map((zero, channel) => zero + Math.abs(value) * (end[channel] - zero)), OPAQUE];
}

function heatmap(title, matrix, names) {
  const size = matrix.length;
  const mousemove = ({ target, offsetX, offsetY }) => {
    const cell = (offset) => Math.max(0, Math.min(size - 1, Math.floor((size * offset) / target.clientWidth)));
    const [row, column] = [cell(offsetY), cell(offsetX)];
    target.title = `${names[row]} and ${names[column]}: ${number(matrix[row][column])}`;
  };
  const canvas = html("canvas", { width: size, height: size, role: "img", "aria-label": title, mousemove });
  const pixels = Uint8ClampedArray.from(matrix.flat().flatMap(pixel));
  canvas.getContext("2d").putImageData(new ImageData(pixels, size), 0, 0);
  return html("figure", {}, html("figcaption", {}, title), canvas);
}

/** `matrices` holds [title, matrix] pairs. Their rows and columns are `names`. */
export function heatmaps(matrices, names) {
  return html("div", { class: "maps" }, matrices.map(([title, matrix]) => heatmap(title, matrix, names)));
}
