// A job's restores and failures, as one list.

import { card, html, pill, quiet } from "./dom.js";
import { moment, number, text } from "./format.js";

// So many lines of a cause show without being opened. A command's own error is among them.
const shownLines = 8;

const failureLabels = { task: "task restart", worker: "worker lost", checkpoint: "checkpoint aborted", global: "job restart" };

// eventsOf returns the oldest first. Restores come from the checkpoints' history, which outlasts a leader, and
// failures from the present leader.
export function eventsOf({ history = [], failures = [], summary, epochCause, epochBeganUnixMicros }) {
  const epochs = new Map(history.filter((c) => c.epochCause).map((c) => [c.epoch, [c.epochCause, c.triggeredUnixMicros]]));
  if (epochCause) epochs.set(summary.epoch, [epochCause, epochBeganUnixMicros]);
  const restores = [...epochs].filter(([, [cause]]) => cause !== "start").map(([epoch, [cause, at]]) => {
    const change = cause === "leader change";
    return {
      key: `epoch ${epoch}`, at: number(at), label: change ? cause : "restore", tone: change ? "accent" : "warn",
      subject: `epoch ${epoch}`, cause: change ? "" : cause,
    };
  });
  const failed = failures.map((f) => ({
    key: `${f.unixMicros} ${f.subject}`, at: number(f.unixMicros), label: f.fatal ? "job failed" : failureLabels[f.kind] ?? f.kind,
    tone: "bad", subject: f.subject, worker: f.kind === "task" && f.worker, cause: text(f.cause),
  }));
  return [...restores, ...failed].sort((a, b) => a.at - b.at);
}

export function eventsCard(events) {
  return card("failures", "Restores and failures", events.length === 0 && quiet("This leader has seen none."),
    html("ol", {}, events.toReversed().map((e) => html("li", { "data-key": e.key },
      html("span", { class: "quiet" }, moment(e.at)), " ", pill(e.tone, e.label), " ", html("b", {}, e.subject),
      e.worker && ` on ${e.worker}`, e.cause && folded(e.cause)))));
}

// folded shows a short cause whole. Of a long one, such as a stack, it shows the start and the last line, which is
// where a Python traceback has its error.
export function folded(cause) {
  const lines = cause.trimEnd().split("\n");
  if (lines.length <= shownLines) return html("pre", {}, lines.join("\n"));
  return [
    html("pre", {}, lines.slice(0, shownLines / 2).join("\n")),
    html("details", {}, html("summary", {}, `${lines.length - shownLines / 2 - 1} more lines`),
      html("pre", {}, lines.slice(shownLines / 2, -1).join("\n"))),
    html("pre", {}, lines.at(-1)),
  ];
}
