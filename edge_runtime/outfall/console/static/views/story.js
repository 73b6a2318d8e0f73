// One alert, past or present: its evidence, its charts, and who did what.

import { alarmButtons, alarmCard } from "../alarms.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { localTime } from "../format.js";
import { trendCards } from "../trends.js";

export const RELOAD_MS = 30_000;
export const load = ({ site, route }) => get("story", { site: site.name, id: route.id });

export function render(page) {
  const { site, route, loaded } = page, standing = site.alarms.find(({ id }) => id === route.id);
  const alarm = standing ? { ...standing, ended: loaded?.alarm.ended, real: loaded?.alarm.real } : loaded?.alarm;
  const card = alarm && alarmCard(site, alarm, { buttons: alarmButtons(site, alarm), isLink: false });
  if (!loaded) return card;
  const { evidence, charts, turns, lack } = loaded, series = charts.charts.map((chart) => chart.series);
  const marks = { raised: new Date(alarm.raised).getTime(), ended: alarm.ended ?? charts.end };
  return [
    card,
    lack && h("p.lack", lack),
    h(
      ".cards",
      evidence.length > 0 && section("The evidence", h("ul.card.evidence", evidence.map((one) => h("li", one)))),
      section("What happened", h("ol.card.turns", turns.map((turn) => line(site, turn)))),
    ),
    series.length > 0 && section(
      ["Before and after ", h("small", "The alarm stood in the amber band.")],
      trendCards(page, series, { ...charts, lack: lack ? "" : charts.lack }, marks),
    ),
  ];
}

function section(title, content) {
  return h("section", h(".title", h("h2", title)), content);
}

function line(site, { time, what, by, detail }) {
  return h(
    "li",
    h("span.dim", localTime(time, site)),
    h("", h("p", h("b", what), by && ` by ${by}`), detail && h("p.dim", by ? `“${detail}”` : detail)),
  );
}
