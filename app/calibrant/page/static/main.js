// Shows the view that the address names, and asks for the key when the service wants one.

import { ServiceError, address, currentPlace, get, key } from "./api.js";
import { ask, card, html, notice } from "./dom.js";
import { domainView } from "./domain.js";
import { modelView } from "./model.js";

const main = document.querySelector("main");
const navigation = document.querySelector("nav");
const forget = document.querySelector("#forget");
let latest = 0;

function modelLink(model, current) {
  const attributes = { href: address({ model: model.name }), "aria-current": model.name === current ? "page" : null };
  return html("a", attributes, html("span", {}, model.name), html("small", {}, model.error ? "broken" : model.kind));
}

function keyView() {
  const refused = key.get() !== null;
  key.forget();
  // A browser cannot send other characters in a header.
  const field = { type: "password", placeholder: "API key", pattern: "[ -~]+", autocomplete: "off", autofocus: "" };
  const form = ask(field, "Continue", (value) => {
    key.set(value.trim());
    show();
  });
  const about = "The read-only key is enough. It is kept until you close this tab.";
  return card("This service needs a key", about, form, refused && notice("Refused", "That key is wrong.", "error"));
}

function errorView(error) {
  const title = error instanceof ServiceError ? `Error ${error.status}` : "The view could not be loaded";
  return [notice(title, error.message, "error"), html("button", { click: show }, "Try again")];
}

async function show() {
  const turn = ++latest;
  const place = currentPlace();
  main.setAttribute("aria-busy", "true");
  let links = [];
  let view;
  try {
    const { models } = await get(["models"]);
    place.model ??= (models.find((model) => model.kind === "surrogate" && !model.error) ?? models[0]).name;
    links = models.map((model) => modelLink(model, place.model));
    view = await (place.domain ? domainView(place) : modelView(place));
  } catch (error) {
    view = error.status === 401 ? keyView() : errorView(error);
  }
  // A slow answer must not replace the view that the user has since moved to.
  if (turn !== latest) return;
  document.title = [place.domain, place.model, "Calibrant"].filter(Boolean).join(" · ");
  forget.hidden = key.get() === null;
  navigation.replaceChildren(...links);
  main.replaceChildren(html("div", { class: "view" }, view));
  main.setAttribute("aria-busy", "false");
  scrollTo(0, 0);
}

forget.addEventListener("click", () => {
  key.forget();
  show();
});
addEventListener("hashchange", show);
show();
