// Brings the page up to date without disturbing the reader. Elements are matched by their id or data-key, so the
// focus, selected text and whatever is open stay with their own row, and that row stays where it is on the screen.

import { html } from "./dom.js";

export function show(id, ...children) {
  const anchor = readersPlace();
  const top = anchor?.getBoundingClientRect().top;
  patch(document.getElementById(id), html("div", {}, children));
  if (anchor?.isConnected) scrollBy(0, anchor.getBoundingClientRect().top - top);
}

// readersPlace is the element on the screen that has the focus, or else one that is open.
function readersPlace() {
  return [...document.querySelectorAll("main :focus"), ...document.querySelectorAll("details[open]")].find((element) => {
    const { top, bottom } = element.getBoundingClientRect();
    return bottom > 0 && top < innerHeight;
  });
}

const keyOf = (node) => `${node.nodeName} ${node.id || (node.dataset?.key ?? "")}`;

// An entry that the reader has opened stays, even after the node has forgotten it.
const isOpenEntry = (node) => node.nodeName === "LI" && node.querySelector("details[open]");

function patch(parent, wanted) {
  const present = Map.groupBy(parent.childNodes, keyOf);
  const next = [...wanted.childNodes].map((node) => {
    const old = present.get(keyOf(node))?.shift();
    if (old) update(old, node);
    return old ?? node;
  });
  for (const gone of [...present.values()].flat()) {
    if (isOpenEntry(gone)) next.push(gone);
    else gone.remove();
  }
  next.forEach((node, i) => {
    // Moving an element takes its focus away, so the others go around the one that has it.
    const stays = node.parentNode === parent && node.contains(document.activeElement);
    while (stays && parent.childNodes[i] !== node) parent.childNodes[i].remove();
    if (parent.childNodes[i] !== node) parent.insertBefore(node, parent.childNodes[i] ?? null);
  });
}

function update(old, node) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (old.data !== node.data) old.data = node.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !node.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of node.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  old.onclick = node.onclick;
  patch(old, node);
}
