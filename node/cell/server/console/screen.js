// Drawing. A view builds fresh elements from its data, and `redraw` brings the page into line with them.
//
// Elements that stay are changed in place, so typing, focus and scroll positions outlive an update.
// In a `.steady` list, nothing is added or removed at or above a control that the pointer is on: a row that
// has ended stays there, switched off, and a second click can never land on its neighbour.
// Text only ever becomes text nodes.

const HANDLERS = ["onclick", "oninput", "onchange", "onsubmit", "onkeydown"];
const CONTROLS = ".card, tr, a, button, input, select";

let view = () => [];
let pointer = null;
let holding = false;

export const h = (tag, ...rest) => build((name) => document.createElement(name), tag, ...rest);
export const svg = (tag, ...rest) =>
  build((name) => document.createElementNS("http://www.w3.org/2000/svg", name), tag, ...rest);

/** `tag` is "name.class.class". A `key` attribute says which element is the same one from draw to draw. */
function build(create, tag, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = create(name);
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [attribute, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(attribute)) element[attribute] = value;
    else if (isShown(value)) element.setAttribute(attribute, value === true ? "" : value);
  }
  for (const child of children.flat(Infinity).filter(isShown)) element.append(child);
  return element;
}

const isShown = (value) => value !== null && value !== undefined && value !== false;
const keyOf = (node) => node.getAttribute?.("key") ?? null;
const hasDraft = (row) => [...row.querySelectorAll("input")].some((input) => input.value);

export function show(nextView) {
  view = nextView;
  redraw();
}

export function redraw() {
  holding = false;
  patchChildren(document.getElementById("app"), h("div", view()));
}

/** Whether the pointer is inside `selector`. If so, there is another draw once it moves. */
export function pointerIsOn(selector) {
  const inside = Boolean(pointer && document.elementFromPoint(pointer.x, pointer.y)?.closest(selector));
  holding ||= inside;
  return inside;
}

function patch(live, fresh) {
  if (live.nodeType === Node.TEXT_NODE) {
    if (live.data !== fresh.data) live.data = fresh.data;
    return;
  }
  for (const name of live.getAttributeNames()) if (!fresh.hasAttribute(name)) live.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (live.getAttribute(name) !== value) live.setAttribute(name, value);
  for (const handler of HANDLERS) live[handler] = fresh[handler];
  if (live.type === "range") live.value = fresh.getAttribute("value");
  patchChildren(live, fresh);
}

function patchChildren(parent, fresh) {
  const steady = parent.classList.contains("steady");
  const pinned = new Set(steady ? rowsDownToPointer(parent) : []);
  const old = new Map(identified(parent));
  const wanted = identified(fresh);
  const staying = new Set(wanted.map(([identity]) => identity));
  const ended = new Set();
  for (const [identity, node] of old) {
    if (staying.has(identity)) continue;
    if (pinned.has(node) || (steady && hasDraft(node))) ended.add(switchOff(node));
    else node.remove();
  }
  const lastPinned = wanted.findLastIndex(([identity]) => pinned.has(old.get(identity)));
  let next = parent.childNodes[pinned.size] ?? null;
  for (const [position, [identity, node]] of wanted.entries()) {
    const live = old.get(identity);
    if (live) patch(live, node);
    if (position <= lastPinned) continue;
    while (ended.has(next)) next = next.nextSibling;
    if (live && live === next) next = next.nextSibling;
    else parent.insertBefore(live ?? node, next);
  }
}

/** Each child with its identity: its key, or else its place among the children of its kind. */
function identified(parent) {
  const counts = {};
  return [...parent.childNodes].map((node) => {
    const kind = `${node.nodeName}.${node.classList?.[0]}`;
    return [keyOf(node) ?? `${kind} ${(counts[kind] = (counts[kind] ?? 0) + 1)}`, node];
  });
}

function rowsDownToPointer(list) {
  const { left, right } = list.getBoundingClientRect();
  if (!pointerIsOn(CONTROLS) || pointer.x < left || pointer.x > right) return [];
  return [...list.children].filter((row) => row.getBoundingClientRect().top <= pointer.y);
}

function switchOff(row) {
  row.classList.add("ended");
  for (const button of row.querySelectorAll("button")) button.disabled = true;
  return row;
}

function track(place) {
  pointer = place;
  if (holding) redraw();
}

document.addEventListener("pointermove", ({ x, y }) => (pointer = { x, y }));
document.addEventListener("pointerover", ({ x, y }) => track({ x, y }));
document.documentElement.addEventListener("mouseleave", () => track(null));
