// One series: its trend, and for a probe, maintenance.

import { endMaintenance, startMaintenance } from "../actions.js";
import { h } from "../dom.js";
import { loadTrends, spanChooser, trendCards } from "../trends.js";

export const RELOAD_MS = 3000;
export const load = (page) => loadTrends(page, page.route.series);

// Both buttons are always there, as the device shows a change of maintenance only at its next scan.
export function render(page) {
  const { site, route, detail, loaded } = page, value = detail.values.find(({ series }) => series === route.series);
  const buttons = value?.kind === "probe" && [
    h("button", { onclick: () => startMaintenance(site, value) }, "Start maintenance…"),
    h("button", { onclick: () => endMaintenance(site, value) }, "End maintenance"),
  ];
  return [h(".title", h(".buttons", buttons), spanChooser(page)), trendCards(page, [route.series], loaded)];
}
