// <trend-chart>: one series, drawn by uPlot. Its `model` is { chart, start, end, site, marks }.

import { h } from "./dom.js";
import { DAY, localTime, number, timeParts } from "./format.js";

const INK = "#202020", DIM = "#565656", GREY = "#8a8a8a", GRID = "#dcdcdc", HEIGHT = 190;

class TrendChart extends HTMLElement {
  #model;
  #plot;
  #readout = h("span.readout");
  #resizing = new ResizeObserver(() => this.#plot?.setSize({ width: this.clientWidth, height: HEIGHT }));

  set model(model) {
    const isNew = model.chart !== this.#model?.chart;
    this.#model = model;
    if (isNew) this.#plot?.setData(columns(model.chart));
  }

  connectedCallback() {
    this.replaceChildren(this.#readout);
    this.#plot = new uPlot(this.#options(), columns(this.#model.chart), this);
    this.#resizing.observe(this);
  }

  disconnectedCallback() {
    this.#resizing.disconnect();
    this.#plot.destroy();
    this.#plot = null;
  }

  #options() {
    const zone = this.#model.site.timezone;
    const axis = { stroke: DIM, grid: { stroke: GRID, width: 1 }, ticks: { show: false } };
    const edge = { stroke: "transparent", points: { show: false } };
    const line = (stroke, width) => ({ stroke, width, points: { show: true, size: 4, fill: stroke, filter: lonePoints } });
    return {
      width: this.clientWidth,
      height: HEIGHT,
      ms: 1,
      padding: [10, 18, 0, 0],
      tzDate: (time) => uPlot.tzDate(new Date(time), zone),
      legend: { show: false },
      cursor: { y: false, points: { show: false }, drag: { x: false } },
      scales: { x: { range: () => timeRange(this.#model) }, y: { range: (_, ...ends) => valueRange(ends, this.#model) } },
      axes: [
        { ...axis, size: 26, space: 60, values: (_, times, __, ___, gap) => times.map((time) => tick(time, gap, zone)) },
        { ...axis, size: 46, gap: 3, values: (_, values) => values.map(number) },
      ],
      series: [
        {},
        line(INK, 1.5),
        edge,
        edge,
        line(GREY, 1),
        { paths: () => null, points: { show: true, size: 8, width: 1.5, fill: "#fff", stroke: INK } },
      ],
      bands: [{ series: [3, 2], fill: "rgba(0, 0, 0, 0.13)" }],
      hooks: {
        drawClear: [(plot) => drawMarks(plot, this.#model.marks)],
        draw: [(plot) => drawLevels(plot, this.#model.chart.levels)],
        setCursor: [(plot) => (this.#readout.textContent = readout(plot, this.#model.site))],
      },
    };
  }
}

// Time, value, low, high, the probe and the lab. A null breaks a line, and undefined is only another's time.
function columns({ line, probe, lab }) {
  const table = (rows, width) => Array.from({ length: width }, (_, column) => rows.map((row) => row[column]));
  return uPlot.join([table(line, 4), table(probe, 2), table(lab, 2)]);
}

// A reading between two breaks has no line, so it gets a dot.
function lonePoints(plot, series) {
  const values = plot.data[series], own = [...values.keys()].filter((i) => values[i] !== undefined);
  return own.filter((i, n) => values[i] !== null && values[own[n - 1]] == null && values[own[n + 1]] == null);
}

// A forecast reaches past the end.
function timeRange({ start, end, chart }) {
  return [start, Math.max(end, chart.line.at(-1)?.[0] ?? end) + (end - start) / 100];
}

function valueRange(ends, { chart }) {
  const values = [...ends.slice(0, 2), ...chart.levels.map(([, level]) => level)].filter((value) => value != null);
  return values.length ? uPlot.rangeNum(Math.min(...values), Math.max(...values), 0.15, true) : [0, 1];
}

function tick(time, gap, zone) {
  const { day, month, hour, minute } = timeParts(time, zone);
  return gap >= DAY || hour + minute === "0000" ? `${day} ${month}` : `${hour}:${minute}`;
}

function readout({ cursor: { idx }, data }, site) {
  const [time, value, , , probe, lab] = data.map((column) => column[idx]), figure = lab ?? value ?? probe;
  return figure == null ? "" : `${lab == null ? "" : "Lab "}${number(figure)} · ${localTime(time, site)}`;
}

// Shades the time for which an alarm stood.
function drawMarks(plot, marks) {
  if (!marks) return;
  const { ctx, bbox } = plot, [left, right] = [marks.raised, marks.ended].map((time) => plot.valToPos(time, "x", true));
  ctx.save();
  ctx.fillStyle = "rgba(245, 176, 20, 0.25)";
  ctx.fillRect(left, bbox.top, Math.max(Math.min(right, bbox.left + bbox.width) - left, 3 * uPlot.pxRatio), bbox.height);
  ctx.restore();
}

function drawLevels(plot, levels) {
  const { ctx, bbox } = plot, scale = uPlot.pxRatio;
  ctx.save();
  Object.assign(ctx, { strokeStyle: INK, fillStyle: INK, lineWidth: scale, font: `${12 * scale}px system-ui` });
  Object.assign(ctx, { textAlign: "left", textBaseline: "bottom" });
  ctx.setLineDash([6 * scale, 4 * scale]);
  let left = 0, above = -Infinity;
  for (const [label, level] of [...levels].sort((a, b) => b[1] - a[1])) {
    const y = Math.round(plot.valToPos(level, "y", true)) + 0.5;
    if (y - above > 14 * scale) left = bbox.left + 6 * scale; // else it goes beside the label above
    ctx.stroke(new Path2D(`M${bbox.left} ${y}h${bbox.width}`));
    ctx.fillText(label, left, y - 2 * scale, ctx.canvas.width - left); // narrowed to fit a phone
    [left, above] = [left + ctx.measureText(label).width + 16 * scale, y];
  }
  ctx.restore();
}

customElements.define("trend-chart", TrendChart);
