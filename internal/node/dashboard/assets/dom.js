// Builds the page's elements. A string given as a child always becomes a text node.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === undefined) continue;
    if (name.startsWith("on")) node[name] = value;
    else node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((c) => c || c === 0));
  return node;
}

export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const card = (id, title, ...children) => html("section", { id, class: "card" }, html("h3", {}, title), children);
export const quiet = (...children) => html("p", { class: "quiet" }, children);
export const pill = (tone, label) => html("span", { class: `pill ${tone}` }, label);
export const link = (route, label) => html("a", { href: `#${new URLSearchParams(route)}` }, label);

// title heads a view. The page moves the focus to it when the reader comes from another.
export const title = (name, ...beside) => html("div", { class: "title" }, html("h2", { tabindex: -1 }, name), beside);

// table takes rows as [key, ...cells]. A heading that starts with "#" is a column of numbers, and one that ends with
// "?" is left out on a narrow screen.
export function table(label, headings, rows) {
  const kind = (i) => ({ class: `${headings[i].startsWith("#") ? "number" : ""} ${headings[i].endsWith("?") ? "roomy" : ""}` });
  return html("table", { "aria-label": label },
    html("thead", {}, html("tr", {}, headings.map((h, i) => html("th", kind(i), h.replace(/[#?]/g, ""))))),
    html("tbody", {}, rows.map(([key, ...cells]) =>
      html("tr", { "data-key": key }, cells.map((c, i) => html("td", kind(i), c))))));
}

// Filter is what the reader has typed above a long list, and how much of the list they have asked for.
export class Filter {
  static page = 50;
  text = "";
  limit = Filter.page;

  constructor(id, label, redraw) {
    Object.assign(this, { id, label, redraw });
  }

  set(text) {
    Object.assign(this, { text, limit: Filter.page });
    const input = document.getElementById(this.id);
    if (input && input.value !== text) input.value = text;
    this.redraw();
  }

  input() {
    return html("input", {
      id: this.id, type: "search", placeholder: this.label, "aria-label": this.label, value: this.text,
      oninput: (event) => this.set(event.target.value),
    });
  }

  // list draws the items whose words hold all that was typed.
  list(items, wordsOf, draw) {
    const typed = this.text.toLowerCase().split(/\s+/);
    const found = items.filter((item) => typed.every((part) => wordsOf(item).join(" ").toLowerCase().includes(part)));
    const more = () => {
      this.limit *= 4;
      this.redraw();
    };
    return [
      found.length === 0 ? quiet("Nothing matches.") : draw(found.slice(0, this.limit)),
      found.length > this.limit && html("button", { onclick: more }, `Show more of the ${found.length}`),
    ];
  }
}
