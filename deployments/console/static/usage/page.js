// The Usage page. An admin sees all keys' usage, and any other key its own usage and limits.

import { list, read, readFile, withQuery } from "../lib/api.js";
import { byId, el, redraw, setOptions, singleClick } from "../lib/dom.js";
import { act, tellProblem } from "../lib/outcomes.js";
import { caller } from "../lib/session.js";
import { emptyState, LongList } from "../lib/widgets.js";
import { drawChart } from "./chart.js";
import { prepareFilters, readChoices, selection } from "./filters.js";
import { ownLimits } from "./own_limits.js";
import { columnsFor, MEASURES, sorted, totalsOf } from "./report.js";

export const REFRESH_MS = 15_000;

const measurePicker = byId("usage-measure");
const rowList = new LongList(draw);
/** The last selection, with its `rows` and the totals of its `days`. */
let report = null;
let hasChoices = false;

export function enter(parameters) {
  prepareFilters(caller().admin, parameters);
  hasChoices = false;
}

function pathFor(filters, groupBy, format) {
  const path = caller().admin ? "admin/usage" : "v1/usage";
  return withQuery(path, { ...filters, group_by: groupBy.join(","), format });
}

export async function refresh() {
  const { admin } = caller();
  if (admin && !hasChoices) await readChoices();
  hasChoices = true;
  const chosen = selection();
  if (chosen.problem) {
    report = { ...chosen, rows: [], days: [] };
  } else {
    const byDay = await read(pathFor(chosen.filters, ["day"]));
    const rows = await list(pathFor(chosen.filters, chosen.groupBy));
    report = { ...chosen, rows: sorted(rows), days: byDay.data };
    if (!admin) redraw(byId("usage-limits"), ownLimits(byDay, (await read("v1/key")).expires_at));
  }
  draw();
}

function draw() {
  if (!report) return;
  const { rows, days, filters, groupBy, problem } = report;
  const measure = MEASURES.find(({ name }) => name === measurePicker.value);
  redraw(byId("usage-totals"), totalsOf(days));
  drawChart(days, measure, filters);
  let shown = rowList.table(columnsFor(groupBy), rows);
  if (problem) shown = el("p.notice", { role: "alert" }, problem);
  else if (!rows.length)
    shown = emptyState("No usage", "Requests show here a few seconds after they end.");
  redraw(byId("usage-list"), shown);
}

/** The request needs the key, so a plain link will not do. */
async function downloadCsv() {
  const { filters, groupBy, problem } = selection();
  if (problem) {
    tellProblem(problem);
    return;
  }
  const href = URL.createObjectURL(await readFile(pathFor(filters, groupBy, "csv")));
  const name = ["usage", filters.start, filters.end].filter(Boolean).join("_");
  el("a", { href, download: `${name}.csv` }).click();
  URL.revokeObjectURL(href);
}

setOptions(
  measurePicker,
  MEASURES.map(({ name, title }) => [name, title]),
);
measurePicker.onchange = draw;
byId("usage-csv").onclick = singleClick(() => act(downloadCsv));
