// A model, and one page of its domains.

import { address, get } from "./api.js";
import { ask, card, facts, html, notice, table } from "./dom.js";
import { number } from "./format.js";
import { VERSION_COLUMNS } from "./versions.js";

const PAGE_SIZE = 50;

const SAMPLES = {
  surrogate: { inputs: "ROWS", outputs: "ROWS" },
  encoder: { trajectory: "ROWS" },
  forecast: { trajectory: "ROWS" },
  whiten: { inputs: "ROWS" },
};

function firstSteps(model) {
  const body = JSON.stringify({ model: model.name, domain: "NAME", ...SAMPLES[model.kind] }, null, 2);
  const example = html("pre", {}, `POST /calibrate\n${body.replaceAll('"ROWS"', "[[...], ...]")}`);
  return card("No domains yet", "Send a few samples of one, and it will be listed here.", example);
}

function domainList(model, cursor, page) {
  const open = (domain) => location.assign(address({ model, domain }));
  const link = (text, place) => html("a", { href: address({ model, ...place }) }, text);
  const columns = {
    Domain: ({ domain }) => link(domain, { domain }),
    Version: ({ version }) => version,
    ...VERSION_COLUMNS,
  };
  const controls = [
    ask({ placeholder: "Domain name" }, "Open", open),
    cursor && link("First page", {}),
    page.next_cursor && link("Next page", { cursor: page.next_cursor }),
  ];
  return card("Domains", null, html("div", { class: "controls" }, controls), table(page.domains, columns));
}

export async function modelView({ model: name, cursor }) {
  const [model, page] = await Promise.all([
    get(["models", name]),
    get(["models", name, "domains"], { limit: PAGE_SIZE, cursor }),
  ]);
  return [
    html("header", {}, html("p", { class: "muted" }, "Model"), html("h1", {}, name)),
    model.error && notice("This model did not load", model.error, "error"),
    facts([
      ["Kind", model.kind],
      ["Inputs", model.input_shape?.join(" × ")],
      ["Outputs", model.output_shape?.join(" × ")],
      ["Domains", number(model.domains)],
      ["Fingerprint", model.fingerprint?.slice(0, 10)],
    ]),
    model.methods.length > 0 && html("p", { class: "muted" }, `Methods: ${model.methods.join(", ")}`),
    model.domains > 0 ? domainList(name, cursor, page) : !model.error && firstSteps(model),
  ];
}
