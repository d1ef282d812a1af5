// The address after the `#`, as in `#/cells/ID/7?field=total`. It holds all that Back or a shared link should restore.

export const address = { path: [], query: {} };

let onChange;

/** Calls `listener` now, and whenever the address changes. */
export function followAddress(listener) {
  onChange = listener;
  addEventListener("hashchange", () => read(location.hash));
  read(location.hash);
}

function read(hash) {
  const [path, ...query] = hash.split("?");
  address.path = path.split("/").slice(1);
  address.query = Object.fromEntries(new URLSearchParams(query.join("?")));
  onChange();
}

function spell(path, query) {
  const given = Object.entries(query).filter(([, value]) => value !== null && value !== "");
  return `#/${path.join("/")}${given.length ? `?${new URLSearchParams(given)}` : ""}`;
}

/** A link to another page. The parts of `path` may be any text. */
export const linkTo = (path, query = {}) => spell(path.map(encodeURIComponent), query);

/** A link to the present address, with these parameters changed. One that is empty or null is left out. */
export const linkWith = (changes, path = address.path) => spell(path, { ...address.query, ...changes });

/** Goes to `linkWith(changes, path)` without adding a step for Back. */
export function amend(changes, path) {
  const hash = linkWith(changes, path);
  history.replaceState(null, "", hash);
  read(hash);
}
