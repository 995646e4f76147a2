// How a version is summed up, in a model's list of domains and in a domain's history.

import { badge } from "./dom.js";
import { date, number, words } from "./format.js";

export function method({ method, chosen }) {
  return chosen === method ? method : `${method} → ${chosen}`;
}

function quality({ figures }) {
  const name = ["calibrated_error", "backtest_error", "covariance_error", "min_fidelity"].find(
    (candidate) => typeof figures[candidate] === "number",
  );
  return name && `${words(name)} ${number(figures[name])}`;
}

function remarks({ outdated, pinned, warnings }) {
  return [
    outdated && badge("Fitted for other weights", "error"),
    pinned && badge("Pinned"),
    warnings.map((code) => badge(words(code), "warning")),
  ];
}

export const VERSION_COLUMNS = {
  Method: method,
  Samples: (version) => number(version.n_samples),
  Quality: quality,
  Fitted: (version) => date(version.created),
  Remarks: remarks,
};
