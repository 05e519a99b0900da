// A live line chart in a card, with its latest values as text. uPlot is a global from a classic script.

import { el } from "../dom.js";

const HEIGHT = 170;
const SHORTEST_SPAN_S = 60;
const WHOLE_STEPS = [1, 2, 5].flatMap((digit) => [0, 1, 2, 3, 4, 5, 6].map((power) => digit * 10 ** power)).sort((a, b) => a - b);
const format = (value) => (value === null ? "–" : value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 }));
const clock = (seconds) => new Date(1000 * seconds).toLocaleTimeString("en-GB");

export class Chart {
  #lines;
  #values;
  #plot;

  /** `lines` maps each line's name to a function from a moment to its value. */
  constructor(title, unit, lines, stepped = false) {
    const names = Object.keys(lines);
    const area = el("div.plot", { role: "img", ariaLabel: `${title} over time` });
    this.#lines = Object.values(lines);
    this.#values = names.map(() => el("strong", {}, "–"));
    const legend = names.map((name, index) => el(`span.line-${index}`, {}, `${name} `, this.#values[index]));
    const heading = el("h2", {}, title, " ", el("span.hint", {}, unit));
    this.element = el("article.card.chart", { ariaLabel: title }, el("header", {}, heading, legend), area);

    // A canvas cannot use CSS variables, so the colours are read off elements that do.
    const colour = (element, property) => () => getComputedStyle(element)[property];
    const axis = { stroke: colour(area, "color"), grid: { stroke: colour(this.element, "borderTopColor"), width: 1 }, ticks: { show: false } };
    const line = (name, index) => ({
      stroke: colour(legend[index], "borderLeftColor"),
      width: 2,
      dash: index ? [6, 6] : undefined,
      paths: stepped ? uPlot.paths.stepped({ align: 1 }) : undefined,
      points: { show: false, filter: (plot, series) => lonePoints(plot.data[series]), fill: colour(legend[index], "borderLeftColor") },
    });
    const options = {
      width: 300,
      height: HEIGHT,
      legend: { show: false },
      cursor: { y: false, drag: { x: false }, points: { show: false } },
      hooks: { setCursor: [() => this.#showValues()] },
      scales: {
        x: { range: (plot, first, last) => [Math.min(first, last - SHORTEST_SPAN_S), last] },
        y: { range: (plot, lowest, highest) => [0, Math.max(2, 1.15 * highest)] },
      },
      axes: [
        { ...axis, size: 26, space: 90, values: (plot, ticks) => ticks.map(clock) },
        { ...axis, size: 48, incrs: WHOLE_STEPS },
      ],
      series: [{}, ...names.map(line)],
    };
    this.#plot = new uPlot(options, [[], ...names.map(() => [])], area);
    new ResizeObserver(() => area.clientWidth && this.#plot.setSize({ width: area.clientWidth, height: HEIGHT })).observe(area);
    addEventListener("themechange", () => this.#plot.redraw(false));
  }

  show(moments) {
    const values = (line) => moments.map(line).map((value) => (Number.isFinite(value) ? value : null));
    this.#plot.setData([moments.map(({ at }) => at), ...this.#lines.map(values)]);
    this.#showValues();
  }

  /** Those under the pointer, or else the latest. */
  #showValues() {
    const [, ...series] = this.#plot?.data ?? [];
    series.forEach((values, index) => (this.#values[index].textContent = format(values.at(this.#plot.cursor.idx ?? -1) ?? null)));
  }
}

/** A value between two gaps would otherwise draw nothing. */
function lonePoints(values) {
  return [...values.keys()].filter((at) => values[at] !== null && (values[at - 1] ?? values[at + 1] ?? null) === null);
}
