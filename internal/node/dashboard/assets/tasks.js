// A job's tasks and its workers, with those at fault first.

import { card, html, pill, quiet, table } from "./dom.js";
import { count, number, percent, since } from "./format.js";

export const taskName = (task) => `${task.head}/${number(task.index)}`;

// conditionOf returns a task's state in words, and a rank that is higher for worse.
function conditionOf(task, health, now) {
  const { hungIn, hungSinceUnixMicros } = task.figures ?? {};
  if (hungIn) return { rank: 3, tone: "bad", label: "hung", detail: `in ${hungIn} for ${since(hungSinceUnixMicros, now)}` };
  if (health?.task === taskName(task)) return { rank: 3, tone: "bad", label: health.status, detail: task.state };
  if (task.state === "running") return { rank: 1, tone: "good", label: "running" };
  return task.state === "idle" ? { rank: 0, tone: "calm", label: "idle" } : { rank: 2, tone: "warn", label: task.state };
}

export function tasksCard({ tasks = [], summary }, filter, now) {
  if (tasks.length === 0) return card("tasks", "Tasks", quiet("No task is deployed."));
  const rows = tasks.map((task) => ({ task, ...conditionOf(task, summary.health, now) })).sort((a, b) => b.rank - a.rank);
  const counts = [...Map.groupBy(rows, (row) => row.label)].map(([label, group]) => `${group.length} ${label}`);
  return card("tasks", `Tasks: ${counts.join(", ")}`,
    html("div", { class: "tools" }, filter.input()),
    filter.list(rows, ({ task, label }) => [taskName(task), label, task.worker], (shown) =>
      table("Tasks", ["Task", "State", "Worker", "#Back pressure"], shown.map(({ task, tone, label, detail }) => [
        taskName(task), taskName(task), [pill(tone, label), detail && html("div", { class: "quiet" }, detail)],
        task.worker ?? "–", percent(task.figures?.backPressure),
      ]))));
}

export function workersCard({ workers = [], summary }, filter) {
  if (workers.length === 0) return card("workers", "Workers", quiet("No worker is connected."));
  const atFault = (w) => Number(w.name === summary.health?.worker);
  const showTasks = (w) => () => {
    filter.set(w.name);
    document.getElementById(filter.id)?.focus();
  };
  return card("workers", "Workers", table("Workers", ["Name", "#Tasks"], workers.toSorted((a, b) => atFault(b) - atFault(a)).map((w) => [
    w.name,
    [w.name, " ", atFault(w) > 0 && pill("bad", "at fault"), w.leaving && pill("warn", "leaving"),
      w.revision !== summary.revision && pill("calm", `revision ${number(w.revision)}`)],
    html("button", { onclick: showTasks(w) }, `Show ${count(w.tasks, "task")}`),
  ])));
}
