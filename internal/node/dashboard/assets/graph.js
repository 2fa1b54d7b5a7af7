// Draws a job's operators with their rates, lag and back pressure. Each stands in the layer after its furthest
// input. Layers go from left to right, or from top to bottom if they would not fit.

import { html, svg } from "./dom.js";
import { amount, count, duration, number, percent, since, size } from "./format.js";

const boxWidth = 232, boxHeight = 106, lineHeight = 18, edgeRoom = 76, gap = 14;
// A source that has been quiet for this long says so.
const noticeableMicros = 5e6;

export function graph({ spec, summary }, now, width) {
  const boxes = new Map();
  const layers = [];
  for (const op of spec.operators) {
    const inputs = (op.inputs ?? []).map((input) => ({ ...input, from: boxes.get(input.operator) }));
    const layer = Math.max(-1, ...inputs.map((input) => input.from.layer)) + 1;
    layers[layer] = (layers[layer] ?? 0) + 1;
    boxes.set(op.name, { op, inputs, layer, place: layers[layer] - 1, lines: linesOf(op, summary, now) });
  }
  const all = [...boxes.values()];
  const across = layers.length * (boxWidth + edgeRoom) - edgeRoom <= width;
  for (const b of all) {
    b.x = 1 + (across ? b.layer * (boxWidth + edgeRoom) : b.place * (boxWidth + gap));
    b.y = 1 + (across ? b.place * (boxHeight + gap) : b.layer * (boxHeight + edgeRoom / 2));
  }
  const extent = { width: Math.max(...all.map((b) => b.x)) + boxWidth + 1, height: Math.max(...all.map((b) => b.y)) + boxHeight + 1 };
  return html("div", { class: "scroll", tabindex: extent.width > width ? 0 : undefined }, svg("svg", { class: "graph", ...extent },
    all.map((to) => to.inputs.map((input) => edge(input, to, across))),
    all.map(box)));
}

// linesOf returns an operator's figures as [text, tone], at most four.
function linesOf(op, { operators = [], lags = [] }, now) {
  const figures = operators.find((f) => f.operator === op.name);
  const lag = lags.find((l) => l.operator === op.name);
  const kind = op.commits ? " · commits" : op.inputs ? "" : " · source";
  const rates = [op.inputs && `in ${amount(figures?.inPerSecond)}/s`, !op.commits && `out ${amount(figures?.outPerSecond)}/s`];
  const behind = lag && [lag.records && count(lag.records, "record"), lag.bytes && size(lag.bytes), lag.millis && duration(lag.millis * 1e3)];
  return [
    [count(op.parallelism, "subtask") + kind],
    figures && [rates.filter(Boolean).join(" · ")],
    figures && hindrance(figures, now),
    behind && [`lag ${behind.filter(Boolean).slice(-2).join(", ") || "0"}`],
  ].filter(Boolean);
}

function hindrance({ hungTasks, backPressure, source = {} }, now) {
  const quietSince = source.quietest?.sinceUnixMicros;
  if (hungTasks) return [`${count(hungTasks, "task")} hung`, "bad"];
  if (number(backPressure) >= 0.5) return [`back pressure ${percent(backPressure)}`, "warn"];
  if (source.backingOff) return [`${count(source.backingOff, "split")} backing off`, "warn"];
  if (quietSince && now - quietSince >= noticeableMicros) return [`a split is quiet for ${since(quietSince, now)}`, "warn"];
  return source.paused ? [`${count(source.paused, "split")} paused`, "warn"] : [`back pressure ${percent(backPressure)}`];
}

function edge({ from, keyed, broadcast, side }, to, across) {
  const label = side ?? (broadcast ? "broadcast" : keyed ? "keyed" : "chained");
  if (across) {
    const x1 = from.x + boxWidth, y1 = from.y + boxHeight / 2, x2 = to.x, y2 = to.y + boxHeight / 2, middle = (x1 + x2) / 2;
    return [
      svg("path", { d: `M${x1},${y1} C${middle},${y1} ${middle},${y2} ${x2},${y2} m-7,-4 l7,4 l-7,4` }),
      svg("text", { x: middle, y: (y1 + y2) / 2 - 8, "text-anchor": "middle" }, label),
    ];
  }
  const x1 = from.x + boxWidth / 2, y1 = from.y + boxHeight, x2 = to.x + boxWidth / 2, y2 = to.y, middle = (y1 + y2) / 2;
  return [
    svg("path", { d: `M${x1},${y1} C${x1},${middle} ${x2},${middle} ${x2},${y2} m-4,-7 l4,7 l4,-7` }),
    svg("text", { x: (x1 + x2) / 2 + 10, y: middle + 4 }, label),
  ];
}

function box({ op, lines, x, y }) {
  return svg("g", { transform: `translate(${x},${y})` },
    svg("title", {}, op.name),
    svg("rect", { width: boxWidth, height: boxHeight, rx: 8 }),
    svg("text", { class: "name", x: 12, y: 22 }, op.name.length > 24 ? `${op.name.slice(0, 23)}…` : op.name),
    lines.map(([line, tone], i) => svg("text", { class: tone, x: 12, y: 42 + i * lineHeight }, line)));
}
