// The server: requests, the stream of commits, and the key that both need.

import { parse } from "./noun.js";

const API = new URL("api/v1/", document.baseURI);
const ROLES = ["reader", "submitter", "operator", "admin"];
const RECONNECT_MS = 2000;

export const session = { key: sessionStorage.getItem("key"), tenant: null, role: null, live: false };

export const may = (role) => ROLES.indexOf(session.role) >= ROLES.indexOf(role);

export async function signIn(key) {
  session.key = key;
  const { tenant, role } = await get("me");
  sessionStorage.setItem("key", key);
  Object.assign(session, { tenant, role });
}

export function signOut() {
  sessionStorage.removeItem("key");
  location.reload();
}

export function get(path, query = {}, signal = null) {
  const given = Object.entries(query).filter(([, value]) => value !== null && value !== undefined);
  return request(`${path}?${new URLSearchParams(given)}`, { signal });
}

/** `body` is JSON text. */
export const post = (path, body = "{}", headers = {}) =>
  request(path, { method: "POST", body, headers: { "Content-Type": "application/json", ...headers } });

async function request(path, options) {
  const headers = { ...options.headers, Authorization: `Bearer ${session.key}` };
  const response = await fetch(new URL(path, API), { ...options, headers }).catch(() => {
    throw new Error(`The server did not answer.${options.body ? " The command may still have been carried out." : ""}`);
  });
  if (response.status === 401 && session.role) signOut();
  if (!response.headers.get("Content-Type")?.includes("json")) throw new Error(`HTTP ${response.status}`);
  const answer = parse(await response.text());
  if (!response.ok) throw Object.assign(new Error(answer.error), { code: answer.code });
  return answer;
}

/** Stays connected for good. `onGap` is called whenever commits may have gone unheard. */
export function listen(onCommit, onGap) {
  const socket = new WebSocket(new URL("ws?from=now&states=false&ready=true", API));
  const setLive = (live) => {
    session.live = live;
    onGap();
  };
  socket.onopen = () => socket.send(JSON.stringify({ token: session.key }));
  socket.onmessage = ({ data }) => {
    const message = parse(data);
    if (message.ready) setLive(true);
    else onCommit(message);
  };
  socket.onclose = () => {
    setLive(false);
    setTimeout(listen, RECONNECT_MS, onCommit, onGap);
  };
}
