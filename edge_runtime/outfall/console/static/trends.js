// The trend panels. A chart's columns are time, value, low, high and what was measured.

import { element, fill, localTime, number } from "./text.js";

const INK = "#202020", DIM = "#565656", GRID = "#dcdcdc", HEIGHT = 210;
const DOTS = { Lab: { size: 9, fill: "#fff", stroke: INK }, Probe: { size: 4, fill: DIM, stroke: DIM } };
const shown = new Map();

export function showPanels(parent, panels, plant, chosen) {
  const keys = panels.map((panel) => JSON.stringify([chosen, plant.timezone, panel.name, panel.caption]));
  for (const [key, view] of shown) {
    if (keys.includes(key)) continue;
    view.chart.destroy();
    view.card.remove();
    shown.delete(key);
  }
  panels.forEach((panel, i) => shown.has(keys[i]) || shown.set(keys[i], create(parent, panel, plant.timezone)));
  panels.forEach((panel, i) => update(shown.get(keys[i]), panel, plant));
}

function create(parent, panel, zone) {
  const [summary, plot, key] = ["summary", "plot", "key dim"].map((name) => element("div", name));
  const view = { card: element("article", "panel card", summary, plot, key), summary, plot, key, levels: [] };
  parent.append(view.card);
  const axis = { stroke: DIM, grid: { stroke: GRID, width: 1 }, ticks: { show: false } };
  const edge = { stroke: "transparent", points: { show: false } };
  const options = {
    width: plot.clientWidth,
    height: HEIGHT,
    ms: 1,
    tzDate: (time) => uPlot.tzDate(new Date(time), zone),
    legend: { show: false },
    cursor: { show: false },
    scales: { x: { range: timeRange }, y: { range: (_, low, high) => valueRange(low, high, view.levels) } },
    axes: [
      { ...axis, size: 26, space: 90, values: (_, times, __, ___, gap) => times.map((time) => tick(time, gap, zone)) },
      { ...axis, size: 56, values: (_, values) => values.map(number) },
    ],
    series: [
      {},
      { stroke: INK, width: 1.5, points: { size: 3, fill: INK } },
      edge,
      edge,
      { paths: () => null, points: { show: true, ...DOTS[panel.dots] } },
    ],
    bands: [{ series: [3, 2], fill: "rgba(0, 0, 0, 0.13)" }],
    hooks: { draw: [(chart) => drawLevels(chart, view.levels)] },
  };
  view.chart = new uPlot(options, [[], [], [], [], []], plot);
  return view;
}

function update(view, panel, plant) {
  const [value, low, high] = panel.reading;
  const chances = Object.entries(panel.chances).map(([name, chance]) => `${name}: ${percent(chance)} chance`);
  view.card.classList.toggle("old", panel.is_old || !plant.is_live);
  fill(view.summary, [
    element("h3", "", panel.name),
    element("p", "reading", `${number(value)} `, element("small", "", panel.unit)),
    element("p", "dim", panel.caption),
    element("p", "dim", [low != null && `${number(low)} to ${number(high)}`, ...chances].filter(Boolean).join(" · ")),
    panel.remark && element("p", "doubt", panel.remark),
  ]);
  const [when, newest] = panel.measured.at(-1) ?? [];
  fill(view.key, [
    panel.line && element("span", "", `━ ${panel.line}${panel.dots ? ", with its 90% interval" : ""}`),
    when && element("span", "", `${panel.dots === "Lab" ? "○" : "•"} ${panel.dots}: ${number(newest)} at ${localTime(when, plant.timezone)}`),
  ]);
  view.levels = Object.entries(panel.levels);
  if (view.chart.width !== view.plot.clientWidth) view.chart.setSize({ width: view.plot.clientWidth, height: HEIGHT });
  view.chart.setData(columns(panel));
}

function percent(chance) {
  return chance < 0.01 ? "under 1%" : chance > 0.99 ? "over 99%" : `${Math.round(100 * chance)}%`;
}

// An old lab result must not squeeze the trend into a corner; the key still gives it.
function columns({ points, measured }) {
  const [first, last] = [points[0]?.[0] ?? -Infinity, points.at(-1)?.[0] ?? Infinity];
  const near = measured.filter(([time]) => time >= first - (last - first) / 4 && time <= last + (last - first) / 4);
  const table = (rows, width) => Array.from({ length: width }, (_, column) => rows.map((row) => row[column] ?? null));
  return uPlot.join([table(points, 4), table(near, 2)]);
}

function timeRange(_, first, last) {
  return first == null ? [null, null] : [Math.min(first, last - 10_000), last + (last - first) / 100];
}

function valueRange(low, high, levels) {
  const values = [low, high, ...levels.map(([, level]) => level)].filter((value) => value != null);
  return values.length ? uPlot.rangeNum(Math.min(...values), Math.max(...values), 0.15, true) : [0, 1];
}

function tick(time, gap, zone) {
  const text = localTime(time, zone);
  if (gap >= 86_400_000 || text.endsWith("00:00:00")) return text.slice(0, 10);
  return text.slice(11, gap < 60_000 ? 19 : 16);
}

function drawLevels(chart, levels) {
  const { ctx, bbox } = chart, scale = uPlot.pxRatio;
  ctx.save();
  Object.assign(ctx, { strokeStyle: INK, fillStyle: INK, lineWidth: scale, font: `${12 * scale}px system-ui` });
  Object.assign(ctx, { textAlign: "left", textBaseline: "bottom" });
  ctx.setLineDash([6 * scale, 4 * scale]);
  let left = 0, above = -Infinity;
  for (const [label, level] of levels.toSorted((a, b) => b[1] - a[1])) {
    const y = Math.round(chart.valToPos(level, "y", true)) + 0.5;
    if (y - above > 14 * scale) left = bbox.left + 6 * scale; // else it goes beside the label above
    ctx.stroke(new Path2D(`M${bbox.left} ${y}h${bbox.width}`));
    ctx.fillText(label, left, y - 2 * scale);
    [left, above] = [left + ctx.measureText(label).width + 16 * scale, y];
  }
  ctx.restore();
}
