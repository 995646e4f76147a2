// A card for each chart that a domain's diagnostics and its /charts route have data for.

import { card, chooser, html, table } from "./dom.js";
import { number, percent, words } from "./format.js";
import { heatmaps } from "./heatmap.js";
import { band, diagonal, dots, legend, line, linearAxis, logAxis, plot } from "./plot.js";

const MAX_DOTS = 400;
const WORST_OUTPUTS = 5;
const MODELS = { before: "Source model", after: "Calibrated" };

const count = (length, first = 0) => Array.from({ length }, (_, index) => first + index);

function errorByOutput(before, after, name) {
  const order = count(before.length).sort((a, b) => before[b] - before[a]);
  const group = Math.ceil(order.length / MAX_DOTS);
  const starts = count(Math.ceil(order.length / group)).map((index) => index * group);
  const ranks = starts.map((start) => start + 1);
  const marks = Object.entries({ before, after }).map(([series, errors]) => {
    const worse = (a, b) => (errors[b] > errors[a] ? b : a);
    const worst = starts.map((start) => order.slice(start, start + group).reduce(worse));
    const describe = (index) => `${name(worst[index])}: ${number(errors[worst[index]])}`;
    return dots(series, ranks, worst.map((output) => errors[output]), describe);
  });
  const xAxis = linearAxis("Outputs, by the source model's error", ranks, { whole: true });
  const grouping = group > 1 ? ` A dot is the worst of ${group} outputs.` : "";
  const about = `On held-out rows, in source standard deviations.${grouping}`;
  const yAxis = logAxis("RMS error", before.concat(after));
  return card("Error by output", about, legend(MODELS), plot(xAxis, yAxis, marks));
}

function worstOutputs(before, after, name) {
  const worst = count(after.length).sort((a, b) => after[b] - after[a]).slice(0, WORST_OUTPUTS);
  const columns = { Output: name, Before: (index) => number(before[index]), After: (index) => number(after[index]) };
  return card("Largest remaining errors", null, table(worst, columns));
}

function agreement({ edges, counts }) {
  const middle = (bin) => (edges[bin] + edges[bin + 1]) / 2;
  const most = Math.max(...counts.source.flat(), ...counts.calibrated.flat());
  const marks = Object.entries({ before: counts.source, after: counts.calibrated }).map(([series, grid]) => {
    const cells = grid.flatMap((row, x) => row.map((values, y) => ({ x: middle(x), y: middle(y), values })));
    const bins = cells.filter(({ values }) => values > 0);
    const describe = (index) => `${number(bins[index].values)} values`;
    const radius = (index) => 1.4 + 3.6 * Math.sqrt(bins[index].values / most);
    return dots(series, bins.map((bin) => bin.x), bins.map((bin) => bin.y), describe, radius);
  });
  const picture = plot(linearAxis("Observed", edges), linearAxis("Predicted", edges), [diagonal(edges), ...marks]);
  const about = "All outputs, binned, in source standard deviations.";
  return card("Predicted against observed", about, legend(MODELS), picture);
}

function correlation({ columns, matrices }, name) {
  const titled = Object.entries(matrices).map(([title, matrix]) => [words(title), matrix]);
  const about = `As correlations of ${columns.length} columns, from −1 (blue) to 1 (red).`;
  return card("Covariance", about, heatmaps(titled, columns.map(name)));
}

function forecast({ level, outputs, lower, upper }, name) {
  const steps = count(outputs.length, 1);
  const draw = (channel) => {
    const [middle, low, high] = [outputs, lower, upper].map((rows) => rows.map((row) => row[channel]));
    const axes = [linearAxis("Steps ahead", steps, { whole: true }), linearAxis(name(channel), [...low, ...high])];
    return plot(...axes, [band("after", steps, low, high), line("after", steps, middle)]);
  };
  const about = `From the end of the trajectory, with its ${percent(level)} band.`;
  return card("Forecast", about, chooser("Channel", count(outputs[0].length).map(name), draw));
}

function errorByStep(errors, persistence) {
  const steps = count(errors.length, 1);
  const marks = Object.entries({ before: persistence, after: errors }).map(([series, values]) =>
    dots(series, steps, values, (index) => `Step ${steps[index]}: ${number(values[index])}`),
  );
  const axes = [linearAxis("Steps ahead", steps, { whole: true }), logAxis("RMS error", [...errors, ...persistence])];
  const labels = { before: "Repeating the last value", after: "Forecast" };
  return card("Error by step", "On held-out parts of the trajectory.", legend(labels), plot(...axes, marks));
}

function fidelity(values, name) {
  const channels = count(values.length);
  const marks = [dots("after", channels, values, (index) => `${name(index)}: ${number(values[index])}`)];
  const axes = [linearAxis("Channel", channels, { whole: true }), linearAxis("Fidelity", [0, 1])];
  return card("Fidelity by channel", "The correlation of each whitened channel with its input.", plot(...axes, marks));
}

export function chartCards({ diagnostics, input_names: inputNames, output_names: outputNames }, charts) {
  const names = diagnostics.fidelity ? inputNames : outputNames;
  const name = (index) => names?.[index] ?? `Column ${index}`;
  const { source_error_by_output: before, calibrated_error_by_output: after } = diagnostics;
  const { backtest_error_by_step: byStep, persistence_error_by_step: persistence } = diagnostics;
  return html("div", { class: "charts" }, [
    after && errorByOutput(before, after, name),
    charts.agreement && agreement(charts.agreement),
    diagnostics.fidelity && fidelity(diagnostics.fidelity, name),
    charts.correlation && correlation(charts.correlation, name),
    after && worstOutputs(before, after, name),
    charts.forecast && forecast(charts.forecast, name),
    byStep?.length > 0 && errorByStep(byStep, persistence),
  ]);
}
