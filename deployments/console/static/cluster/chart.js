// A live line chart in a card, with its values as text too. uPlot is a global.

import { el, setText } from "../lib/dom.js";
import { clock } from "../lib/format.js";

const HEIGHT = 150;
const SHORTEST_SPAN_S = 60;
const DASHES = [undefined, [6, 6], [2, 4]];
const WHOLE_STEPS = [0, 1, 2, 3, 4, 5, 6].flatMap((power) =>
  [1, 2, 5].map((digit) => digit * 10 ** power),
);

function format(value) {
  if (value === null) return "–";
  return value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 });
}

// A canvas cannot use CSS variables, so its colours are read off elements that do.
const colourOf = (element, property) => () => getComputedStyle(element)[property];

/** A value between two gaps would otherwise draw nothing. */
function lonePoints(values) {
  const isAlone = (at) => (values[at - 1] ?? values[at + 1] ?? null) === null;
  return [...values.keys()].filter((at) => values[at] !== null && isAlone(at));
}

function timeRange(times) {
  const last = times.at(-1) ?? Date.now() / 1000;
  return [Math.min(times[0] ?? last, last - SHORTEST_SPAN_S), last];
}

function seriesOptions(legendEntry, index, isStepped) {
  const colour = colourOf(legendEntry, "borderLeftColor");
  return {
    stroke: colour,
    width: 2,
    dash: DASHES[index],
    paths: isStepped ? uPlot.paths.stepped({ align: 1 }) : undefined,
    points: { show: false, fill: colour, filter: (plot, series) => lonePoints(plot.data[series]) },
  };
}

export class Chart {
  #lines;
  #values;
  #highest = el("p.hint");
  #outages = [];
  #plot;

  /** `lines` maps each line's name to a function from a moment of history.js to its value. */
  constructor(title, unit, lines, { isStepped = false } = {}) {
    const names = Object.keys(lines);
    this.#lines = Object.values(lines);
    this.#values = names.map(() => el("strong", {}, "–"));
    const legend = names.map((name, index) =>
      el(`span.line-${index}`, {}, `${name} `, this.#values[index]),
    );
    const heading = el("h2", {}, title, " ", el("span.hint", {}, unit));
    const area = el("div.plot", { role: "img", ariaLabel: `${title} over time` });
    const header = el("header", {}, heading, legend);
    this.element = el("article.card.chart", { ariaLabel: title }, header, area, this.#highest);

    const series = legend.map((entry, index) => seriesOptions(entry, index, isStepped));
    this.#plot = new uPlot(this.#options(area, series), [[], ...names.map(() => [])], area);
    const fit = () =>
      area.clientWidth && this.#plot.setSize({ width: area.clientWidth, height: HEIGHT });
    new ResizeObserver(fit).observe(area);
    addEventListener("themechange", () => this.#plot.redraw(false));
  }

  show(moments, outages) {
    const valueOf = (line, moment) => {
      const value = moment.hasMetrics ? line(moment) : null;
      return Number.isFinite(value) ? value : null;
    };
    const series = this.#lines.map((line) => moments.map((moment) => valueOf(line, moment)));
    this.#outages = outages;
    this.#plot.setData([moments.map(({ at }) => at), ...series]);
    const known = series.flat().filter((value) => value !== null);
    setText(this.#highest, `Highest ${format(known.length ? Math.max(...known) : null)}`);
    this.#showValues();
  }

  #options(area, series) {
    const grid = { stroke: colourOf(this.element, "borderTopColor"), width: 1 };
    const axis = { stroke: colourOf(area, "color"), grid, ticks: { show: false } };
    return {
      width: 300,
      height: HEIGHT,
      legend: { show: false },
      cursor: { y: false, drag: { x: false }, points: { show: false } },
      hooks: {
        setCursor: [() => this.#showValues()],
        drawClear: [(plot) => this.#shadeOutages(plot, colourOf(area, "outlineColor")())],
      },
      scales: {
        x: { range: (plot) => timeRange(plot.data[0]) },
        y: { range: (plot, lowest, highest) => [0, Math.max(2, 1.15 * highest)] },
      },
      axes: [
        { ...axis, size: 26, space: 90, values: (plot, ticks) => ticks.map(clock) },
        { ...axis, size: 56, incrs: WHOLE_STEPS },
      ],
      series: [{}, ...series],
    };
  }

  #shadeOutages(plot, colour) {
    const { ctx: canvas, bbox } = plot;
    canvas.save();
    canvas.fillStyle = colour;
    for (const { from, to } of this.#outages) {
      const [left, right] = [from, to].map((time) => plot.valToPos(time, "x", true));
      canvas.fillRect(left, bbox.top, right - left, bbox.height);
    }
    canvas.restore();
  }

  /** Those under the pointer, or else the latest. */
  #showValues() {
    if (!this.#plot) return;
    const [, ...series] = this.#plot.data;
    const at = this.#plot.cursor.idx ?? -1;
    series.forEach((values, index) => setText(this.#values[index], format(values.at(at) ?? null)));
  }
}
