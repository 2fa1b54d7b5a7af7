// Answers "why is my checkpoint slow?".

import { card, html, quiet, table } from "./dom.js";
import { duration, moment, number, since } from "./format.js";
import { taskName } from "./tasks.js";

const phases = [
  { field: "startDelay", name: "start delay", hint: "the barrier was behind queued records or a slow one" },
  { field: "alignment", name: "alignment", hint: "one input's barrier came late, from skew or a slow subtask upstream" },
  { field: "capture", name: "capture", hint: "its snapshot code is slow, and holds up records" },
  { field: "upload", name: "upload", hint: "it writes much state or output, or storage is slow" },
];

export function timingsCard({ pending = [], tasks = [], latestCheckpoint, slowestCheckpoint }, now) {
  const workers = new Map(tasks.map((task) => [taskName(task), task.worker]));
  return card("timings", "Where the time goes",
    html("div", { id: "pending" }, pending.length > 0 ? pending.map((p) => waiting(p, workers, now)) : quiet("No checkpoint is pending.")),
    slowestCheckpoint && breakdown("slowest", "The slowest of late", slowestCheckpoint),
    latestCheckpoint && breakdown("latest", "The latest", latestCheckpoint));
}

const placed = (task, worker) => [html("b", {}, task), worker && ` on ${worker}`];

function waiting(p, workers, now) {
  const names = p.waitingFor ?? [];
  const more = number(p.waiting) - names.length;
  return html("p", {}, `Checkpoint ${p.id} began ${since(p.triggeredUnixMicros, now)} ago, and waits for `,
    names.length === 0 && "the Raft commit", names.map((name, i) => [i > 0 && ", ", placed(name, workers.get(name))]),
    more > 0 && ` and ${more} more`, ".");
}

function breakdown(id, which, { checkpoint, triggeredUnixMicros, durationMicros, tasks = [] }) {
  const took = `${which}, checkpoint ${checkpoint} of ${moment(triggeredUnixMicros)}, took ${duration(durationMicros)}.`;
  if (tasks.length === 0) return html("p", { id }, `${took} Its workers reported no timings.`);
  const timesOf = (task) => phases.map(({ field }) => number(task.timings[field]));
  const longest = Math.max(...timesOf(tasks[0]));
  const { name, hint } = phases[timesOf(tasks[0]).indexOf(longest)];
  return html("div", { id },
    html("p", {}, `${took} Its slowest task was `, placed(tasks[0].name, tasks[0].worker), ", with ",
      html("b", {}, `${duration(longest)} of ${name}`), longest >= 100e3 && `: ${hint}`, "."),
    html("details", {}, html("summary", {}, "Its slowest tasks"),
      table("Slowest tasks", ["Task", ...phases.map((p) => `#${p.name}`)], tasks.map((task, i) => [
        i, [task.name, html("div", { class: "quiet" }, task.worker)], ...timesOf(task).map(duration),
      ]))));
}
