// Polls the API, picks the view that the address names, and says how current the page is. In an outage, what was
// last heard stays on show.

import { html, pill } from "./dom.js";
import { flinkView } from "./flink.js";
import { moment } from "./format.js";
import { JobView } from "./job.js";
import { Overview } from "./overview.js";
import { show } from "./refresh.js";

const pauseMillis = 1000;
const timeoutMillis = 4000;

const known = { statuses: new Map(), flinkStatuses: new Map() };
const overview = new Overview(render);
let jobView;

const route = (name) => new URLSearchParams(location.hash.slice(1)).get(name);

// call's errors have a code only if the node answered.
async function call(method, request = {}) {
  const response = await fetch(`coordd.v1.${method}`, {
    method: "POST",
    headers: { "Content-Type": "application/json", "Connect-Timeout-Ms": timeoutMillis },
    body: JSON.stringify(request),
    signal: AbortSignal.timeout(timeoutMillis + 1000),
  });
  known.relayed = response.headers.has("Coordd-Relay");
  const body = await response.json();
  if (!response.ok) throw Object.assign(new Error(body.message), { rpcCode: body.code });
  return body;
}

// find is call for something that may not be there. A leader of the first release has no elections.
async function find(method, request) {
  try {
    return await call(method, request);
  } catch (error) {
    if (["not_found", "invalid_argument", "unimplemented"].includes(error.rpcCode)) return undefined;
    throw error;
  }
}

async function readCluster() {
  known.cluster = await call("ClusterService/Status");
}

async function readJobs() {
  const job = route("job"), election = route("flink");
  const [{ jobs = [] }, flink, status, flinkStatus] = await Promise.all([
    call("JobService/ListJobs"),
    find("ElectionService/ListElections"),
    job && find("JobService/GetJob", { job }),
    election && find("ElectionService/GetElection", { election }),
  ]);
  known.statuses.set(job, status);
  known.flinkStatuses.set(election, flinkStatus);
  Object.assign(known, { jobs, flink: flink?.elections ?? [], heard: Date.now() * 1e3 });
}

function outage() {
  const { cluster, clusterError, jobsError, heard, relayed } = known;
  const error = clusterError ?? jobsError;
  const age = heard ? ` The jobs below are as of ${moment(heard)}.` : "";
  if (error && !error.rpcCode) {
    // Behind `coordd dashboard` the nodes demand a certificate, so links to them would not open.
    if (relayed) return ["unreachable", `“coordd dashboard” at ${location.host} is unreachable. Start it again.${age}`];
    const others = (cluster?.members ?? []).filter((m) => m.address !== location.host);
    const links = others.map((m) => [" ", html("a", { href: `//${m.address}/${location.hash}` }, m.id)]);
    return ["unreachable", `The node that serves this page, ${location.host}, is unreachable. Trying again.${age}`,
      links.length > 0 && [" Other nodes:", links]];
  }
  if (!clusterError && cluster && !cluster.clusterId) return ["no cluster", cluster.problem];
  if (!clusterError && cluster?.ownView) {
    return ["no leader", `No leader answers. The members are as ${cluster.nodeId} sees them.${age}`];
  }
  return error && ["no answer", `The cluster does not answer: ${error.message}.${age}`];
}

function view() {
  const job = route("job"), flink = route("flink");
  if (job) {
    if (jobView?.name !== job) jobView = new JobView(job, render);
    return jobView.draw(known.jobs, known.statuses.get(job), known.heard);
  }
  return flink ? flinkView(flink, known.flink, known.flinkStatuses.get(flink), known.heard) : overview.draw(known);
}

function render() {
  const { cluster } = known;
  const [label, ...notice] = outage() ?? [];
  document.title = [label, route("job") ?? route("flink"), "coordd"].filter(Boolean).join(" · ");
  document.body.classList.toggle("stale", Boolean(label));
  show("identity", cluster?.clusterId && `cluster ${cluster.clusterId} · term ${cluster.term}`);
  show("liveness", pill(label ? "bad" : "good", label ?? "live"));
  show("notice", notice);
  show("view", html("div", { "data-key": location.hash }, view()));
}

// poll runs one read at a time. Members and jobs have a loop each, since only jobs need a leader.
async function poll(read, errorField) {
  let wake = () => {};
  addEventListener("hashchange", () => wake());
  document.addEventListener("visibilitychange", () => wake());
  for (;;) {
    const woken = new Promise((resolve) => { wake = resolve; });
    if (!document.hidden) {
      known[errorField] = await read().catch((error) => error);
      try {
        render();
      } catch (error) {
        reportError(error);
      }
    }
    setTimeout(wake, pauseMillis);
    await woken;
  }
}

addEventListener("resize", render);
addEventListener("hashchange", () => {
  render();
  document.querySelector("h2")?.focus({ preventScroll: true });
  scrollTo(0, 0);
});
poll(readCluster, "clusterError");
poll(readJobs, "jobsError");
