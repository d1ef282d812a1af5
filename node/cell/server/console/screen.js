// Drawing. A view builds fresh elements from its data, and `redraw` brings the page into line with them.
//
// Elements that stay are changed in place, so typing, focus and scroll positions outlive an update.
// Text only ever becomes text nodes, and cannot turn the text around it back to front.

const HANDLERS = ["onclick", "oninput", "onchange", "onsubmit", "onkeydown"];
const DIRECTION_CONTROLS = /[\u202a-\u202e\u2066-\u2069]/g;

const views = new Map();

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
  for (const child of children.flat(Infinity).filter(isShown)) {
    element.append(typeof child === "string" ? child.replace(DIRECTION_CONTROLS, escaped) : child);
  }
  return element;
}

/** An unseen character, spelled as in JSON. */
export const escaped = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;

const isShown = (value) => value !== null && value !== undefined && value !== false;

/** From now on, the element with this id holds what `view` gives. */
export function show(id, view) {
  views.set(id, view);
  redraw();
}

export function redraw() {
  const restoreFocus = rememberFocus();
  for (const [id, view] of views) patchChildren(document.getElementById(id), h("div", view()));
  restoreFocus();
}

/**
 * Gives a function that puts the focus back where it is now. If that element has gone or is switched off, the
 * focus goes to the nearest region around it, which is any element with a tabindex of -1.
 */
export function rememberFocus() {
  const chain = [];
  for (let each = document.activeElement; each; each = each.parentElement?.closest('[tabindex="-1"]')) chain.push(each);
  return () => {
    const target = chain.find((each) => each.isConnected && !each.disabled);
    if (target !== document.activeElement) target?.focus({ preventScroll: true });
  };
}

function patch(live, fresh) {
  if (live.nodeType === Node.TEXT_NODE) {
    if (live.data !== fresh.data) live.data = fresh.data;
    return;
  }
  // A field is overwritten only when the view's own value has changed, so that a draft is left alone.
  const value = fresh.getAttribute("value");
  const isNewValue = live.localName === "input" && value !== live.getAttribute("value");
  const chosen = live.localName === "select" ? fresh.querySelector("[selected]")?.value : undefined;
  for (const name of live.getAttributeNames()) if (!fresh.hasAttribute(name)) live.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (live.getAttribute(name) !== value) live.setAttribute(name, value);
  for (const handler of HANDLERS) live[handler] = fresh[handler];
  patchChildren(live, fresh);
  if (isNewValue && live.value !== value) live.value = value;
  if (chosen !== undefined && live.value !== chosen) live.value = chosen;
}

function patchChildren(parent, fresh) {
  const old = identified(parent);
  const wanted = identified(fresh);
  for (const [identity, node] of old) if (!wanted.has(identity)) node.remove();
  let next = parent.firstChild;
  for (const [identity, node] of wanted) {
    const live = old.get(identity);
    if (live) patch(live, node);
    if (live && live === next) next = next.nextSibling;
    else parent.insertBefore(live ?? node, next);
  }
}

/** The children by identity: their key or their kind, and their place among those that share it. */
function identified(parent) {
  const counts = new Map();
  return new Map(
    [...parent.childNodes].map((node) => {
      const kind = `${node.nodeName} ${node.getAttribute?.("key") ?? node.classList?.[0]}`;
      counts.set(kind, (counts.get(kind) ?? 0) + 1);
      return [`${kind} ${counts.get(kind)}`, node];
    }),
  );
}
