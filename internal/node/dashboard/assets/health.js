// Shows the leader's judgement of a job. The page judges nothing itself.

import { html, pill } from "./dom.js";
import { number, since, word } from "./format.js";

const severe = ["failed", "stuck", "restarting", "failing-commits"];

export const severity = (job) => number(job.health?.severity);

// A job with no trouble goes by its state. So does any job under a leader of the first release, which has no health.
export const labelOf = (job) => (severity(job) > 0 ? job.health.status.replace("-", " ") : word(job.state));

export function toneOf(job) {
  if (severe.includes(job.health?.status ?? word(job.state))) return "bad";
  if (severity(job) > 0) return "warn";
  return word(job.state) === "running" ? "good" : "calm";
}

export const healthPill = (job) => pill(toneOf(job), labelOf(job));

// whereabouts says whom to look at, and for how long the trouble has lasted.
export function whereabouts({ health = {}, nowUnixMicros }) {
  const parts = [
    health.worker && ["worker ", html("b", {}, health.worker)],
    health.task && ["task ", html("b", {}, health.task)],
    number(health.sinceUnixMicros) > 0 && `for ${since(health.sinceUnixMicros, number(nowUnixMicros))}`,
  ];
  return parts.filter(Boolean).map((part, i) => [i > 0 && " · ", part]);
}
