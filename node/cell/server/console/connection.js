// The stream of commits, and whether the server is there. An open socket proves nothing, so it is also asked.

import { API, NoAnswer, get, session } from "./api.js";
import { parse } from "./noun.js";

const RECONNECT_MS = 2000;
const HEARTBEAT_MS = 5000;

export const connection = { isStreaming: false, isAnswering: true, answeredAt: Date.now() };

/** Stays connected for good. `onChange` is called when `connection` changes, after which commits may be missing. */
export function connect({ onCommit, onChange }) {
  let socket;

  function set(field, value) {
    if (connection[field] === value) return;
    connection[field] = value;
    onChange();
  }

  function open() {
    socket = new WebSocket(new URL("ws?from=now&states=false&ready=true", API));
    socket.onopen = () => socket.send(JSON.stringify({ token: session.key }));
    socket.onmessage = ({ data }) => {
      const message = parse(data);
      if (message.ready) set("isStreaming", true);
      else onCommit(message);
    };
    socket.onclose = reopen;
  }

  function reopen() {
    socket.onclose = socket.onmessage = null;
    socket.close();
    set("isStreaming", false);
    setTimeout(open, RECONNECT_MS);
  }

  async function heartbeat() {
    const isAnswering = await get("me").then(
      () => true,
      (error) => !(error instanceof NoAnswer),
    );
    if (isAnswering) connection.answeredAt = Date.now();
    else if (connection.isStreaming) reopen();
    set("isAnswering", isAnswering);
    setTimeout(heartbeat, HEARTBEAT_MS);
  }

  open();
  setTimeout(heartbeat, HEARTBEAT_MS);
}
