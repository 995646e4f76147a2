// One version of a domain: its warnings, figures and charts, and the domain's history.

import { address, get } from "./api.js";
import { chartCards } from "./charts.js";
import { badge, card, facts, html, notice, table } from "./dom.js";
import { number, percent, words } from "./format.js";
import { VERSION_COLUMNS, method } from "./versions.js";

const HEADLINES = {
  source_error: "Error before",
  calibrated_error: "Error after",
  covariance_error: "Covariance error",
  covariance_noise_floor: "Its noise floor",
  backtest_error: "Back-test error",
  skill_steps: "Steps with skill",
  min_fidelity: "Least fidelity",
  max_feasible_fidelity: "Best possible",
};

function heading(model, shown) {
  const state = shown.active ? badge("Active", "good") : badge("Not active", "warning");
  return html(
    "header",
    {},
    html("p", { class: "muted" }, html("a", { href: address({ model }) }, model), " / domain"),
    html("h1", {}, html("bdi", {}, shown.domain)),
    badge(`Version ${shown.version}`),
    state,
  );
}

function evaluation({ error, source_error: sourceError, coverage, interval, n_samples: rows }) {
  const figures = facts([
    ["Rows", number(rows)],
    ["Error of the baseline", number(sourceError)],
    ["Error", number(error)],
    [`Coverage of ${percent(interval)} bounds`, percent(coverage)],
  ]);
  return card("Last evaluation", "The baseline is the uncalibrated model or, for a forecast, persistence.", figures);
}

function history(model, versions) {
  const name = ({ domain, version, active }) => [
    html("a", { href: address({ model, domain, version }) }, `Version ${version}`),
    active && badge("Active", "good"),
  ];
  return card("Versions", null, table(versions, { Version: name, ...VERSION_COLUMNS }));
}

function details({ diagnostics, options }) {
  const scalars = Object.entries(diagnostics).filter(([, value]) => typeof value !== "object");
  const text = (value) => (typeof value === "number" ? number(value, 6) : `${value}`);
  const columns = { Name: ([name]) => name, Value: ([, value]) => text(value) };
  const rows = [...scalars, ["options", JSON.stringify(options)]];
  return html("details", { class: "card" }, html("summary", {}, "Diagnostics and options"), table(rows, columns));
}

async function description(path, shown) {
  const { version } = shown;
  const [domain, charts] = await Promise.all([
    get(path, { version }),
    get([...path, "charts"], { version }).catch((error) => ({ error })),
  ]);
  const headlines = Object.entries(HEADLINES).map(([name, label]) => [label, number(domain.diagnostics[name])]);
  return [
    html("p", {}, domain.diagnostics.reason),
    domain.warnings.map(({ code, message }) => notice(words(code), message)),
    facts([["Method", method(shown)], ["Samples", number(shown.n_samples)], ...headlines]),
    charts.error ? notice("No charts", charts.error.message, "error") : chartCards(domain, charts),
    shown.evaluation && evaluation(shown.evaluation),
    details(domain),
  ];
}

export async function domainView({ model, domain, version }) {
  const path = ["models", model, "domains", domain];
  const { versions } = await get([...path, "versions"]);
  const shown = versions.find((entry) => (version ? `${entry.version}` === version : entry.active));
  if (!shown) return [notice("Not found", `Version ${version} is not kept.`, "error"), history(model, versions)];
  // One unreadable version must not hide the history, which is where an operator finds one to roll back to.
  const explain = (error) => notice("This version cannot be shown", error.message, "error");
  const body = await description(path, shown).catch(explain);
  return [heading(model, shown), body, history(model, versions)];
}
