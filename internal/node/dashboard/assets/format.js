// Turns the API's JSON into words. It leaves out zero values, gives 64-bit integers as strings, and
// gives bytes in base64.

export const number = (value) => Number(value ?? 0);

export const text = (bytes) => new TextDecoder().decode(Uint8Array.from(atob(bytes ?? ""), (c) => c.charCodeAt(0)));

// word turns JOB_STATE_RUNNING into "running".
export const word = (constant) => (constant ?? "").split("_").at(-1).toLowerCase();

export const count = (n, noun) => `${number(n)} ${noun}${number(n) === 1 ? "" : "s"}`;

const round = (n) => String(Number(n.toFixed(n < 100 ? 1 : 0)));

export function duration(micros) {
  const n = number(micros);
  if (n === 0) return "0";
  if (n < 1e3) return `${Math.round(n)} µs`;
  if (n < 1e6) return `${round(n / 1e3)} ms`;
  if (n < 120e6) return `${round(n / 1e6)} s`;
  if (n < 7200e6) return `${round(n / 60e6)} min`;
  return n < 172800e6 ? `${round(n / 3600e6)} h` : `${round(n / 86400e6)} days`;
}

export function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  let n = number(bytes);
  while (n >= 1024 && units.length > 1) {
    n /= 1024;
    units.shift();
  }
  return `${round(n)} ${units[0]}`;
}

export const clock = (unixMicros) => new Date(number(unixMicros) / 1e3).toLocaleTimeString([], { hourCycle: "h23" });

export const moment = (unixMicros) =>
  `${new Date(number(unixMicros) / 1e3).toLocaleDateString([], { dateStyle: "medium" })} ${clock(unixMicros)}`;

export const percent = (share) => `${Math.round(number(share) * 100)}%`;

export const amount = (value) => number(value).toLocaleString([], { maximumFractionDigits: number(value) < 10 ? 2 : 0 });

// since may compare two machines' clocks, so it may be off, but it is never negative.
export const since = (unixMicros, now) => duration(Math.max(now - number(unixMicros), 1e3));
