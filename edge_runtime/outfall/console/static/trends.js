// A series' card, with its newest value and its chart, and the choice of span.

import { get } from "./api.js";
import "./chart.js";
import { h } from "./dom.js";
import { DAY, HOUR, ago, amount, localTime, number, percent } from "./format.js";
import { adjustRoute } from "./route.js";

const SPANS = { shift: 12 * HOUR, day: DAY, week: 7 * DAY, month: 31 * DAY };
const FEWEST_STEPS = 90; // in the span that a site opens with
const KINDS = { prediction: "Predicted", score: "Event score", probe: "Probe", lab: "Lab result" };

function spanOf({ route, detail }) {
  if (Object.hasOwn(SPANS, route.span)) return route.span;
  if (detail.values.some(({ series, kind }) => series === route.series && kind === "lab")) return "month"; // days apart
  return Object.keys(SPANS).find((span) => SPANS[span] >= FEWEST_STEPS * detail.step) ?? "month";
}

export function loadTrends(page, series) {
  return get("trends", { site: page.site.name, span: SPANS[spanOf(page)], series });
}

export function spanChooser(page) {
  const button = (span) => h(
    "button",
    { "aria-pressed": String(span === spanOf(page)), onclick: () => adjustRoute(page.route, { span }) },
    span,
  );
  return h(".spans", { role: "group", "aria-label": "Span" }, Object.keys(SPANS).map(button));
}

// A value that is old is struck through, and none is ever shown without its age.
export function reading(value) {
  const age = value.value == null && value.age_s == null ? "" : ago(value.age_s);
  return h(
    ".reading",
    { class: value.is_old && "is-old" },
    h("p.figure", number(value.value), " ", h("small", value.unit)),
    h("p.age", age && (value.kind === "lab" ? `sampled ${age}` : value.value == null ? `last ${age}` : age)),
  );
}

// `charts` is the server's answer, if it has come. A story's cards have `marks`, and no newest value.
export function trendCards({ site, detail }, series, charts, marks) {
  const cards = series.map((name) => {
    const value = detail.values.find((one) => one.series === name);
    const chart = charts?.charts.find((one) => one.series === name);
    return value && h(
      "article.card.trend",
      { key: name, class: !marks && value.is_old && "old" },
      h(".summary", h("", h("h3", value.title), h("p.dim", caption(value, !marks))), !marks && reading(value)),
      !marks && value.doubt && h("p.doubt", value.doubt),
      chart
        ? h("trend-chart", { model: { chart, start: charts.start, end: charts.end, site, marks } })
        : h("p.plot.dim", "Asking the device…"),
      chart && key(site, value, chart),
    );
  });
  return [charts?.lack && h("p.lack", charts.lack), h(".cards", cards)];
}

function caption(value, isCurrent) {
  const interval = value.low != null && `${number(value.low)} to ${number(value.high)}`;
  const chances = Object.entries(value.chances).map(([limit, chance]) => `${percent(chance)} chance of passing ${limit}`);
  return [KINDS[value.kind], ...(isCurrent ? [interval, ...chances] : [value.unit])].filter(Boolean).join(" · ");
}

// The extremes are in words too, for a small screen and for a screen reader.
function key(site, value, chart) {
  const points = (chart.line.length ? chart.line : chart.lab).filter(([, one]) => one != null);
  const extreme = (word, sign) => {
    const [time, figure] = points.reduce((best, point) => (sign * point[1] >= sign * best[1] ? point : best));
    return h("span", `${word} ${amount(figure, value.unit)}, ${localTime(time, site)}`);
  };
  return h(
    "p.key.dim",
    points.length ? [extreme("Highest", 1), value.kind !== "score" && extreme("Lowest", -1)] : "Nothing in this span.",
    value.kind === "prediction" && h("span", "Shaded: 90% interval"),
    value.kind === "prediction" && chart.lab.length > 0 && h("span", "○ Lab"),
    chart.probe.length > 0 && h("span", "Grey line: probe"),
  );
}
