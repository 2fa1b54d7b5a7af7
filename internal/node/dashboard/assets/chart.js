// Draws the latest checkpoints' duration and size over time, with restores and failures marked. It is drawn at the
// width that it has, so its labels keep their size on a small screen.

import { html, quiet, svg } from "./dom.js";
import { clock, duration, moment, number, size } from "./format.js";

const left = 60, plotHeight = 72;
const durationTop = 44, sizeTop = 148, bottom = sizeTop + plotHeight;

const at = (c) => number(c.triggeredUnixMicros);

export class Chart {
  // picked is the checkpoint whose values are spelt out. With none, that is the latest.
  picked;

  constructor(redraw) {
    this.pick = (checkpoint) => {
      this.picked = checkpoint;
      redraw();
    };
  }

  draw(history, events, width) {
    if (history.length === 0) return quiet("No checkpoint has completed yet.");
    const right = width - 6;
    // Leaders' clocks may differ, so the first and the last need not be the extremes.
    const from = Math.min(...history.map(at));
    const span = Math.max(...history.map(at), ...events.map((e) => e.at), from + 1e6) - from;
    const x = (time) => left + ((time - from) / span) * (right - left);
    const shown = this.picked ?? history.at(-1);
    const pickNearest = (event) => {
      const distance = (c) => Math.abs(x(at(c)) - (event.clientX - event.currentTarget.getBoundingClientRect().left));
      this.pick(history.reduce((best, c) => (distance(c) < distance(best) ? c : best)));
    };
    const frame = { history, x, right };
    const ticks = width < 600 ? ["start", "end"] : ["start", "middle", "middle", "middle", "end"];
    return [
      svg("svg", { class: "chart", width, height: bottom + 22, role: "img", "aria-label": "Duration and size of checkpoints", onclick: pickNearest },
        plot(frame, durationTop, duration, 10, [{ field: "durationMicros", name: "Duration" }]),
        plot(frame, sizeTop, size, 2, [{ field: "sizeBytes", name: "Size" }, { field: "newBytes", name: "New" }]),
        marks(frame, events.filter((e) => e.at >= from)),
        this.picked && at(shown) >= from && svg("line", { class: "picked", x1: x(at(shown)), x2: x(at(shown)), y1: durationTop, y2: bottom }),
        ticks.map((anchor, i) => {
          const time = from + (span * i) / (ticks.length - 1);
          return svg("text", { x: x(time), y: bottom + 18, "text-anchor": anchor }, clock(time));
        })),
      this.readout(history, shown),
    ];
  }

  readout(history, shown) {
    const id = number(shown.id);
    const step = (label, to) => html("button", { onclick: () => this.pick(to()) }, label);
    return [
      html("div", { class: "tools" },
        step("← Earlier", () => history.findLast((c) => number(c.id) < id) ?? shown),
        step("Later →", () => history.find((c) => number(c.id) > id)),
        step("Latest", () => undefined)),
      html("p", { id: "readout" }, `Checkpoint ${shown.id} of ${moment(at(shown))} took ${duration(shown.durationMicros)}. `,
        `It holds ${size(shown.sizeBytes)}, of which ${size(shown.newBytes)} is new.`),
    ];
  }
}

function plot({ history, x, right }, top, format, base, series) {
  const max = ceiling(Math.max(...history.map((c) => number(c[series[0].field]))), base);
  const y = (value) => top + plotHeight * (1 - number(value) / max);
  return [
    [0, max / 2, max].map((value) => [
      svg("line", { class: "grid", x1: left, x2: right, y1: y(value), y2: y(value) }),
      svg("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, format(value)),
    ]),
    series.map(({ field, name }, i) => {
      const points = history.map((c) => `${x(at(c))},${y(c[field])}`).join(" ");
      return svg("g", { class: field },
        svg("polygon", { points: `${x(at(history[0]))},${y(0)} ${points} ${x(at(history.at(-1)))},${y(0)}` }),
        svg("polyline", { points }),
        history.map((c) => svg("circle", { cx: x(at(c)), cy: y(c[field]), r: 2 })),
        svg("text", { class: "legend", x: left + 4 + i * 120, y: top - 8 }, `${name} ${format(history.at(-1)[field])}`));
    }),
  ];
}

// marks labels those events for whose label there is room. The list below the chart has them all.
function marks({ x, right }, events) {
  let taken = -Infinity;
  return events.map(({ at, label, tone }) => {
    const room = label.length * 7.5;
    const start = Math.min(Math.max(x(at) - room / 2, left), right - room);
    const fits = start > taken;
    if (fits) taken = start + room + 6;
    return svg("g", { class: `mark ${tone}` },
      svg("line", { x1: x(at), x2: x(at), y1: 20, y2: bottom }), svg("circle", { cx: x(at), cy: 20, r: 3.5 }),
      fits && svg("text", { x: start + room / 2, y: 11, "text-anchor": "middle" }, label));
  });
}

// ceiling is a round number that is at least value, and whose half is round too.
function ceiling(value, base) {
  const power = base ** Math.floor(Math.log(Math.max(value, 2)) / Math.log(base));
  return power * [1, 2, 4, 6, 10].find((step) => power * step >= value);
}
