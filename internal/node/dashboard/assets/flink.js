// The Flink clusters that keep their leader and their checkpoints here.

import { card, html, link, pill, quiet, table, title } from "./dom.js";
import { duration, moment, number, since, size } from "./format.js";

// A healthy JobManager is heard every second.
const noticeableMillis = 3000;

const jobManager = (c) =>
  [c.name, number(c.silentMillis) >= noticeableMillis && [" ", pill("warn", `silent for ${duration(c.silentMillis * 1e3)}`)]];

const leaderOf = (cluster) => (cluster.holder ? jobManager(cluster.holder) : pill("bad", "none"));

const standbysOf = ({ standbys = [] }) =>
  (standbys.length > 0 ? standbys.map((c, i) => [i > 0 && ", ", jobManager(c)]) : "none");

export function flinkCard(clusters, now) {
  return card("flink", "Flink clusters",
    table("Flink clusters", ["Cluster", "Leader", "Standbys", "#Jobs?", "#Checkpoint age?"], clusters.map((c) => [
      c.name, link({ flink: c.name }, c.name), leaderOf(c), standbysOf(c), number(c.jobs),
      c.lastCheckpointUnixMillis ? since(c.lastCheckpointUnixMillis * 1e3, now) : "–",
    ])));
}

export function flinkView(name, clusters, status, now) {
  const back = html("p", {}, link({}, "← All jobs"));
  const cluster = status ?? clusters?.find((c) => c.name === name);
  if (!cluster) return [back, title(name), clusters && quiet("There is no Flink cluster of this name.")];
  const jobs = Map.groupBy((cluster.records ?? []).filter((r) => r.job), (r) => r.job);
  return [
    back, title(name, html("span", { class: "quiet" }, `Flink cluster · ${size(cluster.bytes)} stored`)),
    card("job-managers", "JobManagers",
      html("p", {}, "Leader: ", leaderOf(cluster), cluster.holder && `, elected ${since(cluster.grantedUnixMillis * 1e3, now)} ago`),
      html("p", {}, "Standbys: ", standbysOf(cluster))),
    [...jobs].map(([id, records]) => flinkJobCard(id, records)),
  ];
}

function flinkJobCard(id, records) {
  const checkpoints = records.map((r) => r.checkpoint).filter(Boolean).sort((a, b) => number(b.id) - number(a.id));
  return card(`flink-job-${id}`, `Job ${id} ${records.find((r) => r.jobName)?.jobName ?? ""}`,
    checkpoints.length === 0 ? quiet("It has no checkpoint yet.")
      : table("Retained checkpoints", ["Checkpoint", "Completed", "#Size?", "Path for flink run -s"], checkpoints.map((c) => [
        c.id, [c.id, c.savepoint && " (savepoint)"], moment(c.completedUnixMillis * 1e3), size(c.bytes), html("code", {}, c.path),
      ])));
}
