// Redriving and dismissing rows of the list of faults. Each request names one event as it was listed, so a fault that
// came after the dialog opened is never touched.

import { NoAnswer, post } from "./api.js";
import { confirmCommand } from "./dialog.js";
import { brief, count, counted, label } from "./parts.js";
import { explain } from "./refusals.js";
import { h, redraw } from "./screen.js";

const CELLS_AT_ONCE = 4;
const NAMES_SHOWN = 8;

export const REDRIVE_MEANS =
  "Each event runs again on the current code. An effect that has happened is not carried out again.";
export const DISMISS_MEANS =
  "This says that you have dealt with it. Nothing is undone or sent again, and a stuck workflow stays stuck.";

/** `faults` are the rows to act on, and `listed` are all the rows that the page has. */
export const redriveFaults = (faults, listed) =>
  confirmEach({ faults, listed, path: "redrive", verb: "Redrive", past: "Redrove", meaning: REDRIVE_MEANS });

export const dismissFaults = (faults, listed) =>
  confirmEach({ faults, listed, path: "dismiss", verb: "Dismiss", past: "Dismissed", meaning: DISMISS_MEANS });

function confirmEach({ faults, listed, path, verb, past, meaning }) {
  // A command is for an event with all its faults, and the list is oldest first, so this keeps the latest of each.
  const latest = new Map(listed.map((fault) => [fault.event, fault]));
  const events = [...new Set(faults.map(({ event }) => latest.get(event)))];
  const outcomes = new Map();
  const subject = events.length === 1 ? `the fault of ${label(events[0])}` : counted(events.length, "fault");
  const names = [...new Set(events.map(label))];
  const rest = names.length - NAMES_SHOWN;

  async function send() {
    // What has been answered is not sent again, if the operator confirms once more after a lost answer.
    const open = events.filter((fault) => !outcomes.has(fault));
    const byCell = [...Map.groupBy(open, (fault) => fault.cell).values()].reverse();
    let lost = null;
    async function work() {
      while (byCell.length && !lost) {
        for (const fault of byCell.pop()) outcomes.set(fault, await sendOne(path, fault));
        if (outcomes.size % 20 === 0) redraw();
      }
    }
    await Promise.all(Array.from({ length: CELLS_AT_ONCE }, () => work().catch((error) => (lost = error))));
    if (lost) throw lost;
    return report(past, subject, [...outcomes.values()]);
  }

  confirmCommand({
    title: `${verb} ${subject}?`,
    body: () => [
      h(
        "div.quoted.stack.bad",
        h("p.reason", brief(faults[0].reason)),
        h("p", names.slice(0, NAMES_SHOWN).join(", "), rest > 0 && ` and ${count(rest)} more`),
      ),
      h("p", meaning),
      outcomes.size > 0 && h("p.quiet", `${count(outcomes.size)} of ${count(events.length)} have been answered.`),
    ],
    verb,
    send,
  });
}

/** Gives `{refusal}`, or else the `moved` and `faults` of a notice. */
async function sendOne(path, fault) {
  const refused = (why) => ({ refusal: `${label(fault)}: ${brief(why)}` });
  try {
    const body = JSON.stringify({ event: fault.event, seen: fault.index });
    const answer = await post(`cells/${fault.cell}/${path}?states=false`, body);
    if (answer.changed === false || answer.redriven?.length === 0) return refused("It has been dealt with already.");
    return path === "redrive" ? { moved: fault } : {};
  } catch (error) {
    if (error instanceof NoAnswer) throw error;
    // An error that comes with a view was recorded.
    if (error.view) return { moved: fault, faults: { event: fault.event, reason: error.fault ?? explain(error) } };
    return refused(error.code === "not-found" ? "It is no longer listed." : explain(error));
  }
}

function report(past, subject, outcomes) {
  const refusals = outcomes.flatMap(({ refusal }) => refusal ?? []);
  const done = outcomes.length - refusals.length;
  const sentences = [
    done ? `${past} ${refusals.length ? `${count(done)} of ` : ""}${subject}.` : "Nothing was done.",
    refusals.length > 1 && `${count(refusals.length)} were refused, such as`,
    refusals[0],
  ];
  return {
    words: sentences.filter(Boolean).join(" "),
    tone: refusals.length ? "ask" : "good",
    moved: outcomes.flatMap(({ moved }) => moved ?? []),
    faults: outcomes.flatMap(({ faults }) => faults ?? []),
  };
}
