// Usage as bars: one for each day, or for each month of a long period.

import { byId, el } from "../lib/dom.js";

const DAY_MS = 86_400_000;
const MOST_DAILY_BARS = 100;

function daysBetween(first, last) {
  const days = [];
  for (let time = Date.parse(first); time <= Date.parse(last); time += DAY_MS) {
    days.push(new Date(time).toISOString().slice(0, 10));
  }
  return days;
}

/** The total of each day or month. One without usage has 0, so that a quiet week shows as a gap. */
function totalsByPeriod(rows, measure, { start, end }) {
  const today = new Date().toISOString().slice(0, 10);
  const days = daysBetween(start ?? rows[0].day, end ?? [today, rows.at(-1).day].sort().at(-1));
  const periodOf = (day) => (days.length > MOST_DAILY_BARS ? day.slice(0, "2026-01".length) : day);
  const totals = new Map(days.map((day) => [periodOf(day), 0]));
  for (const row of rows) {
    const period = periodOf(row.day);
    totals.set(period, totals.get(period) + row[measure.name]);
  }
  return [...totals];
}

/** `rows` are a report by day, and `measure` is one of report.js's. */
export function drawChart(rows, measure, filters) {
  if (!rows.length) {
    byId("usage-chart").replaceChildren();
    return;
  }
  const totals = totalsByPeriod(rows, measure, filters);
  const highest = Math.max(...totals.map(([, total]) => total));
  const describe = ([period, total]) => `${period}: ${measure.format(total)}`;
  const bars = totals.map(([period, total]) => {
    const bar = el("div");
    bar.style.height = total ? `max(2px, ${(100 * total) / highest}%)` : "0";
    return el("div", { title: describe([period, total]) }, bar);
  });
  const used = totals.filter(([, total]) => total).map(describe);
  const ariaLabel = `${measure.title} over time. ${used.join("; ") || "None"}`;
  const ends = new Set([totals[0][0], totals.at(-1)[0]]);
  byId("usage-chart").replaceChildren(
    el("div.hint", {}, `Highest: ${measure.format(highest)}`),
    el("div.bars", { role: "img", ariaLabel }, bars),
    el(
      "div.axis.hint",
      {},
      [...ends].map((period) => el("span", {}, period)),
    ),
  );
}
