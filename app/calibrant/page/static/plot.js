// Axes and marks in SVG. A series is named by its class in the style sheet: before or after.

import { html, svg } from "./dom.js";
import { number, shorten } from "./format.js";

const [WIDTH, HEIGHT] = [520, 260];
const MARGIN = { top: 10, right: 16, bottom: 40, left: 66 };

function extent(values) {
  const finite = values.filter(Number.isFinite);
  if (finite.length === 0) return [0, 1];
  return [finite.reduce((a, b) => Math.min(a, b)), finite.reduce((a, b) => Math.max(a, b))];
}

/** Multiples of a round step, at least `least`, from `low` to `high`. */
function roundValues(low, high, least) {
  const rough = Math.max((high - low) / 7, least);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((candidate) => candidate >= rough);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step);
}

/** An axis that holds `values`. Its `place` maps a value to [0, 1]. A `whole` axis has ticks at integers only. */
export function linearAxis(label, values, { whole = false } = {}) {
  const [least, most] = extent(values);
  const pad = Math.max(0.04 * (most - least), 1e-9 * Math.abs(most)) || 1;
  const [low, high] = [least - pad, most + pad];
  const ticks = roundValues(low, high, whole ? 1 : 0).map((value) => [value, number(value, 12)]);
  return { label, ticks, place: (value) => (value - low) / (high - low) };
}

/** An axis of up to six decades. Anything smaller, such as zero, sits at its foot. */
export function logAxis(label, values) {
  const [least, most] = extent(values.map(Math.log10));
  const high = Math.floor(most) + 1;
  const low = Math.max(Math.floor(least), high - 6);
  const ticks = roundValues(low, high, 1).map((power) => [10 ** power, number(10 ** power)]);
  return { label, ticks, place: (value) => (Math.max(Math.log10(value), low) - low) / (high - low) };
}

/** A plot on two axes. Each mark is a function of `at(x, y)`, which gives a point's place in the picture. */
export function plot(xAxis, yAxis, marks) {
  const [left, right, top, bottom] = [MARGIN.left, WIDTH - MARGIN.right, MARGIN.top, HEIGHT - MARGIN.bottom];
  const across = (x) => left + xAxis.place(x) * (right - left);
  const down = (y) => bottom - yAxis.place(y) * (bottom - top);
  const text = (x, y, anchor, content, transform) => svg("text", { x, y, "text-anchor": anchor, transform }, content);
  const title = `${yAxis.label} by ${xAxis.label}`;
  return svg(
    "svg",
    { class: "plot", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": title },
    yAxis.ticks.map(([y, label]) => [
      svg("line", { class: "grid", x1: left, x2: right, y1: down(y), y2: down(y) }),
      text(left - 7, down(y) + 4, "end", label),
    ]),
    xAxis.ticks.map(([x, label]) => text(across(x), bottom + 16, "middle", label)),
    text((left + right) / 2, HEIGHT - 4, "middle", xAxis.label),
    text(-(top + bottom) / 2, 11, "middle", shorten(yAxis.label, 30), "rotate(-90)"),
    marks.map((mark) => mark((x, y) => [across(x), down(y)])),
  );
}

export function line(series, xs, ys) {
  return (at) => svg("polyline", { class: `line ${series}`, points: ys.map((y, index) => at(xs[index], y)) });
}

export function band(series, xs, lower, upper) {
  const edge = (at, ys) => ys.map((y, index) => at(xs[index], y));
  const outline = (at) => [...edge(at, lower), ...edge(at, upper).reverse()];
  return (at) => svg("polygon", { class: `band ${series}`, points: outline(at) });
}

/** A dot for each value that is not null. `describe(index)` is its tooltip. */
export function dots(series, xs, ys, describe, radius = () => (xs.length > 60 ? 2 : 3.2)) {
  const dot = ([cx, cy], index) => svg("circle", { cx, cy, r: radius(index) }, svg("title", {}, describe(index)));
  return (at) => svg("g", { class: series }, ys.map((y, index) => y !== null && dot(at(xs[index], y), index)));
}

/** The dashed line y = x, across `values`. */
export function diagonal(values) {
  return (at) => svg("path", { class: "guide", d: `M${extent(values).map((value) => at(value, value)).join("L")}` });
}

/** `labels` maps each series to what it shows. */
export function legend(labels) {
  const entries = Object.entries(labels).map(([series, label]) => html("span", { class: series }, label));
  return html("div", { class: "legend" }, entries);
}
