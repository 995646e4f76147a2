// Elements are built from nodes and strings, never from markup, so users' text stays text.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== null && value !== undefined) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child || child === 0) element.append(child);
  }
  return element;
}

/** A function in `attributes` listens to the event of that name. Null and false children are skipped. */
export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function card(title, about, ...content) {
  const caption = about && html("p", { class: "muted" }, about);
  return html("section", { class: "card" }, html("h2", {}, title), caption, content);
}

export function badge(text, tone = "") {
  return html("span", { class: `badge ${tone}` }, text);
}

export function notice(title, message, tone = "warning") {
  const role = tone === "error" ? "alert" : "note";
  return html("p", { class: `notice ${tone}`, role }, html("b", {}, title), message);
}

/** Headline values, from [label, value] pairs. Those without a value are left out. */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => value !== null && value !== undefined);
  const fact = ([label, value]) => html("div", {}, html("dt", {}, label), html("dd", {}, value));
  return html("dl", { class: "facts" }, known.map(fact));
}

/** A table with a row for each item. `columns` maps each heading to a function of the item. */
export function table(items, columns) {
  const head = html("tr", {}, Object.keys(columns).map((heading) => html("th", {}, heading)));
  const row = (item) => html("tr", {}, Object.values(columns).map((cell) => html("td", {}, cell(item))));
  const parts = [html("thead", {}, head), html("tbody", {}, items.map(row))];
  return html("div", { class: "scroll" }, html("table", {}, parts));
}

/** A form of one field and a button. */
export function ask(attributes, action, answered) {
  const input = html("input", { required: "", "aria-label": attributes.placeholder, ...attributes });
  const submit = (event) => {
    event.preventDefault();
    answered(input.value);
  };
  return html("form", { submit }, input, html("button", {}, action));
}

/** A menu of names over whatever `draw(index)` returns for the chosen one. */
export function chooser(label, names, draw) {
  const drawing = html("div", {}, draw(0));
  const change = (event) => drawing.replaceChildren(draw(event.target.selectedIndex));
  const menu = html("select", { change, "aria-label": label }, names.map((name) => html("option", {}, name)));
  return [names.length > 1 && menu, drawing];
}
