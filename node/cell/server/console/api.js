// Requests to the server, and the credential that they carry.

import { parse } from "./noun.js";

export const API = new URL("api/v1/", document.baseURI);
const ROLES = ["reader", "submitter", "operator", "admin"];
const READ_TIMEOUT_MS = 10_000;
const WRITE_TIMEOUT_MS = 30_000;
const DOWNLOAD_TIMEOUT_MS = 60_000;

export const session = { key: sessionStorage.getItem("key"), tenant: null, role: null };

export const may = (role) => ROLES.indexOf(session.role) >= ROLES.indexOf(role);

/** The server's own answer to a request that it did not accept. It has the fields of the JSON, such as `code`. */
export class Refusal extends Error {}

/** No answer came, so a command may or may not have been carried out. */
export class NoAnswer extends Error {}

export async function signIn(key) {
  session.key = key;
  const { tenant, role } = await get("me");
  sessionStorage.setItem("key", key);
  Object.assign(session, { tenant, role });
}

/** Exchanges the token of a link from `cell serve --open` for a key. */
export async function acceptInvitation(token) {
  session.key = token;
  return (await post("../../sign-in").catch(explainMissingRoute)).key;
}

function explainMissingRoute(error) {
  throw error.code === "not-found" ? new Error("This link is from an earlier run of the server.") : error;
}

/** Reloading drops everything that was read with the credential. `reason` is kept for the sign-in form. */
export function signOut(reason) {
  sessionStorage.removeItem("key");
  if (reason) sessionStorage.setItem("signed out", reason);
  location.reload();
}

export function takeSignOutReason() {
  const reason = sessionStorage.getItem("signed out");
  sessionStorage.removeItem("signed out");
  return reason;
}

export function get(path, query = {}, signal = null) {
  const given = Object.entries(query).filter(([, value]) => value !== null && value !== undefined);
  return request(`${path}?${new URLSearchParams(given)}`, { signal }, READ_TIMEOUT_MS);
}

/** `body` is JSON text. */
export const post = (path, body) =>
  request(path, { method: "POST", body, headers: { "Content-Type": "application/json" } }, WRITE_TIMEOUT_MS);

async function request(path, options, timeout) {
  const { response, text } = await exchange(path, options, timeout);
  // Whatever is not JSON comes from a proxy, which cannot know what the server did.
  if (!response.headers.get("Content-Type")?.includes("json")) {
    throw new NoAnswer(`The server did not answer (HTTP ${response.status}).`);
  }
  const answer = parse(text);
  if (response.ok) return answer;
  if (response.status === 401 && session.role) signOut(answer.error);
  throw Object.assign(new Refusal(answer.error), answer);
}

async function exchange(path, options, timeout) {
  const overdue = new AbortController();
  const signal = AbortSignal.any([overdue.signal, options.signal].filter(Boolean));
  const headers = { ...options.headers, Authorization: `Bearer ${session.key}` };
  let timer = setTimeout(() => overdue.abort(), timeout);
  try {
    const response = await fetch(new URL(path, API), { ...options, headers, signal, cache: "no-store" });
    clearTimeout(timer);
    timer = setTimeout(() => overdue.abort(), DOWNLOAD_TIMEOUT_MS);
    return { response, text: await response.text() };
  } catch {
    throw new NoAnswer("The server did not answer.");
  } finally {
    clearTimeout(timer);
  }
}
