// The first view: every job with the worst first, the Flink clusters, and the members.

import { Filter, card, html, link, pill, quiet, table } from "./dom.js";
import { flinkCard } from "./flink.js";
import { count, number, since } from "./format.js";
import { healthPill, labelOf, severity, toneOf, whereabouts } from "./health.js";

export class Overview {
  // places holds each job's row as it was last drawn.
  places = new Map();

  constructor(redraw) {
    this.filter = new Filter("job-search", "Find by name, health, cause or worker", redraw);
  }

  draw({ jobs, flink = [], cluster, heard }) {
    return [jobs && this.jobsCard(jobs, heard), flink.length > 0 && flinkCard(flink, heard), cluster && membersCard(cluster)];
  }

  jobsCard(jobs, heard) {
    const troubled = jobs.filter(severity).length;
    const heading = html("h2", { tabindex: -1 }, count(jobs.length, "job"),
      jobs.length > 0 && (troubled > 0 ? `, ${troubled} in trouble` : ", none in trouble"));
    if (jobs.length === 0) {
      return html("section", { id: "jobs", class: "card" }, heading, quiet("There are no jobs. A job appears when its first worker starts."));
    }
    const worstFirst = jobs.toSorted((a, b) => severity(b) - severity(a));
    const wordsOf = (job) => [job.name, labelOf(job), job.health?.cause, job.health?.worker];
    return html("section", { id: "jobs", class: "card" }, heading,
      html("div", { class: "tools" }, this.filter.input(), this.counts(worstFirst)),
      this.filter.list(this.steady(worstFirst), wordsOf, (shown) =>
        table("Jobs", ["Health", "Job", "#Workers?", "#Tasks?", "#Checkpoint?", "#Age?"], shown.map((job) => jobRow(job, heard)))));
  }

  // steady keeps the rows in their places while the reader points at one or has the focus on one.
  steady(jobs) {
    if (document.querySelector("#jobs tbody:hover, #jobs tbody:focus-within")) {
      const place = (job) => this.places.get(job.name) ?? this.places.size;
      jobs = jobs.toSorted((a, b) => place(a) - place(b));
    }
    this.places = new Map(jobs.map((job, i) => [job.name, i]));
    return jobs;
  }

  counts(jobs) {
    return [...Map.groupBy(jobs, labelOf)].map(([label, group]) => html("button", {
      "data-key": label, class: `pill ${toneOf(group[0])}`, "aria-pressed": this.filter.text === label,
      onclick: () => this.filter.set(this.filter.text === label ? "" : label),
    }, `${group.length} ${label}`));
  }
}

function jobRow(job, heard) {
  const last = job.lastCheckpoint;
  return [
    job.name, healthPill(job),
    [link({ job: job.name }, job.name), job.health?.cause && html("div", {}, job.health.cause),
      html("div", { class: "quiet" }, whereabouts(job))],
    number(job.workers), number(job.tasks), last?.id ?? "–",
    last ? since(last.triggeredUnixMicros, number(job.nowUnixMicros) || heard) : "–",
  ];
}

function role(member, leader) {
  if (!member.reachable) return pill("bad", "unreachable");
  if (member.id === leader) return pill("accent", "leader");
  return pill(member.healthy ? "calm" : "warn", member.voter ? "follower" : "joining");
}

function membersCard(cluster) {
  const members = cluster.members ?? [];
  return card("members", "Members",
    table("Members", ["Name", "Role", "Address", "#Lag", "#Version?"], members.map((m) => [
      m.id, html("b", {}, m.id), role(m, cluster.leader), m.address, m.reachable ? number(m.lag) : "–", m.version,
    ])),
    members.filter((m) => m.problem).map((m) => quiet(`${m.id}: ${m.problem}`)),
    quiet(cluster.problem ?? `The quorum survives the loss of ${count(cluster.failuresTolerated, "more node")}.`));
}
