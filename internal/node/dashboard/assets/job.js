// The view of one job: its health first, then its graph, tasks, checkpoints and failures.

import { Chart } from "./chart.js";
import { Filter, card, html, link, pill, quiet, table, title } from "./dom.js";
import { eventsCard, eventsOf, folded } from "./events.js";
import { amount, count, number, size, text, word } from "./format.js";
import { graph } from "./graph.js";
import { healthPill, severity, toneOf, whereabouts } from "./health.js";
import { tasksCard, workersCard } from "./tasks.js";
import { timingsCard } from "./timings.js";

export class JobView {
  constructor(name, redraw) {
    this.name = name;
    this.chart = new Chart(redraw);
    this.tasks = new Filter("task-search", "Find by task, state or worker", redraw);
  }

  // draw shows what the list of jobs says until the status has come, or if it cannot.
  draw(jobs, status, heard) {
    const back = html("p", {}, link({}, "← All jobs"));
    const summary = status?.summary ?? jobs?.find((job) => job.name === this.name);
    if (!summary) return [back, title(this.name), jobs && quiet("There is no job of this name.")];
    const head = [back, title(this.name, healthPill(summary), facts(summary, status)), html("div", { id: "alerts" }, alerts(summary, status))];
    if (!status) return [head, quiet("The rest will show when the leader answers.")];

    const now = number(summary.nowUnixMicros) || heard;
    const events = eventsOf(status);
    // The room inside a card that spans the page.
    const width = document.getElementById("view").clientWidth - 34;
    return [
      head,
      card("graph", "Graph", graph(status, now, width)),
      html("div", { class: "columns" },
        tasksCard(status, this.tasks, now),
        html("div", {}, workersCard(status, this.tasks), timingsCard(status, now), figuresCard(summary))),
      card("history", "Checkpoints", this.chart.draw(status.history ?? [], events, width)),
      eventsCard(events),
    ];
  }
}

function facts(summary, status) {
  const all = [
    severity(summary) > 0 && word(summary.state),
    `epoch ${number(summary.epoch)}`,
    status?.restoredCheckpoint && `restored from checkpoint ${status.restoredCheckpoint}`,
    summary.revision && `revision ${summary.revision}`,
    summary.outbox && `${count(summary.outbox, "commit")} unconfirmed`,
  ];
  return html("span", { class: "quiet" }, all.filter(Boolean).join(" · "));
}

function alerts(summary, { cause, commitErrors = [], operations = [], notices = [] } = {}) {
  const alert = (key, tone, ...children) => html("div", { "data-key": key, class: `alert ${tone}` }, children);
  return [
    (summary.health?.cause || cause) && alert("health", toneOf(summary),
      cause ? folded(text(cause)) : html("b", {}, summary.health.cause), html("div", {}, whereabouts(summary))),
    commitErrors.map((c) => alert(`commit ${c.operator}`, "warn",
      `The commit of checkpoint ${c.checkpoint} by ${c.operator} has failed ${count(c.tries, "time")}.`, folded(text(c.error)))),
    operations.map((op) => alert(`operation ${op.id}`, "accent", `Under way: ${op.id ? word(op.kind) : "import"} ${text(op.url)}`,
      op.totalBytes && ` (${size(op.copiedBytes)} of ${size(op.totalBytes)})`)),
    notices.length > 0 && html("details", { id: "notices", class: "alert warn" },
      html("summary", {}, `${count(notices.length, "notice")}. The latest: ${text(notices.at(-1).text).slice(0, 200)}`),
      notices.toReversed().map((n) => html("p", {}, html("b", {}, n.worker), ": ", text(n.text)))),
  ];
}

function figuresCard({ counters = [], operators = [] }) {
  const gauges = operators.flatMap(({ operator, gauges = [] }) => gauges.map((g) => ({ operator, ...g })));
  const all = [...counters, ...gauges];
  return all.length > 0 && card("figures", "Counters and gauges", table("Counters and gauges", ["Operator", "Name", "#Value"],
    all.map((f, i) => [i, f.operator, f.name,
      f.name.endsWith("rejected") && number(f.value) > 0 ? pill("warn", amount(f.value)) : amount(f.value)])));
}
