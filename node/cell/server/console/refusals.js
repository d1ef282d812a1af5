// Errors in words for someone at a browser. The server writes them for a terminal.

import { Refusal } from "./api.js";

const BY_CODE = {
  "unknown-outcome":
    "Nothing was done, because an effect of this cell is under way or may have happened. Settle that first.",
};

/** A server's message without its advice on what to type, and with short ids. */
export function withoutShell(message) {
  const clauses = message.split(/(?<=[.;]) /).filter((clause, place) => place === 0 || !clause.includes("`cell "));
  const text = clauses
    .join(" ")
    .replace(/\b([0-9a-f]{10})[0-9a-f]{54}\b/g, "$1")
    .replace(/`([^`]*)`/g, "“$1”")
    .replace(/[.;]?$/, ".");
  return text[0].toUpperCase() + text.slice(1);
}

export const explain = (error) =>
  error instanceof Refusal ? (BY_CODE[error.code] ?? withoutShell(error.message)) : error.message;
