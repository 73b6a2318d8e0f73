// Each limit's figure, and what is left of it.

import { MARKS, severityBadge } from "../alarms.js";
import { h } from "../dom.js";
import { ago, amount, capitalised, counted, localTime, number } from "../format.js";
import { link } from "../route.js";
import { loadTrends } from "../trends.js";

// Asking for the trends is also how a console that has just started learns the newest predictions.
export const RELOAD_MS = 60_000;
export const load = (page) => loadTrends(page);

export function render({ site, detail }) {
  if (!detail.permits.length) return h("p.card", "This site has no limits. They are set in its site file.");
  const worstFirst = [...detail.permits].sort((a, b) => trouble(site, b) - trouble(site, a));
  return h(".cards", worstFirst.map((permit) => card(site, permit)));
}

function trouble(site, permit) {
  if (!permit.breached && !alarmOf(site, permit)) return 0;
  return permit.breached && permit.severity === "alarm" ? 2 : 1;
}

function alarmOf(site, permit) {
  return site.alarms.find(({ key, active }) => active && key === `limit/${permit.name}`);
}

function card(site, permit) {
  const { window: figure, value } = permit, href = link({ view: "sensor", site: site.name, series: permit.series });
  const alarm = alarmOf(site, permit), passed = `${MARKS[permit.severity]} Past it${figure ? " so far" : ""}`;
  return h(
    "article.card.permit",
    { key: permit.name, class: [permit.is_old && "old", permit.breached && "breached", permit.severity] },
    h(
      ".summary",
      h("", h("h3", h("a.cover", { href }, permit.title)), h("p.dim", `${capitalised(permit.rule)} · ${permit.name}`)),
      h(
        ".reading",
        { class: permit.is_old && "is-old" },
        h("p.figure", number(value), " ", h("small", permit.unit)),
        h("p.age", value != null && [figure && "last value ", ago(permit.age_s)]),
      ),
    ),
    gauge(permit),
    h(
      "p.remark",
      permit.breached && [h("span.badge", { class: permit.severity }, passed), " "],
      permit.remark,
    ),
    alarm && h("p", severityBadge(alarm), " ", alarm.message), // the lab may know better than the figure
    !alarm && permit.description && h("p", permit.description), // an alarm's message ends with it
    figure && h("p.dim", `${span(site, figure)} · ${counted(figure.samples, "sample")}`),
    figure?.previous && h("p.dim", previous(site, figure.previous, permit.unit)),
  );
}

function span(site, { start, end }) {
  return `${localTime(start, site)} to ${localTime(end, site)}`;
}

function previous(site, figure, unit) {
  const outcome = figure.value == null ? "nothing was measured" : amount(figure.value, unit);
  const verdict = figure.value != null && (figure.breached ? h("b", ", in breach") : ", kept");
  return [`The period that ended ${localTime(figure.end, site)}: ${outcome}`, verdict];
}

// The allowed range is the light part of the bar, and the needle is the figure.
function gauge({ value, min, max }) {
  if (min == null && max == null) return null;
  const low = min ?? Math.min(0, max), high = max ?? Math.max(min, value ?? min) + Math.abs(min) / 10;
  const margin = (high - low) / 5 || 1, [first, last] = [low - margin * (min != null), high + margin * (max != null)];
  const at = (figure) => `${100 * Math.min(Math.max((figure - first) / (last - first), 0), 1)}%`;
  const label = (figure, word) => figure != null && h("text", { x: at(figure), y: 36 }, `${word} ${number(figure)}`);
  return h(
    "svg.gauge",
    { "aria-hidden": "true" },
    h("line.beyond", { x1: 0, x2: "100%", y1: 12, y2: 12 }),
    h("line.allowed", { x1: at(low), x2: at(high), y1: 12, y2: 12 }),
    value != null && h("line.needle", { x1: at(value), x2: at(value), y1: 1, y2: 23 }),
    label(min, "min"),
    label(max, "max"),
  );
}
