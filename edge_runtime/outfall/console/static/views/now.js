// A site now: what needs a person, and then its trends.

import { acknowledge } from "../actions.js";
import { alarmButtons, alarmCard, isSetAside, isWatched } from "../alarms.js";
import { h } from "../dom.js";
import { link } from "../route.js";
import { loadTrends, spanChooser, trendCards } from "../trends.js";

export const RELOAD_MS = 3000;
export const load = (page) => loadTrends(page);

export function render(page) {
  const { site, detail, loaded } = page;
  const card = (alarm) => alarmCard(site, alarm, { buttons: alarmButtons(site, alarm) });
  const standing = site.alarms.filter((alarm) => alarm.active), aside = site.alarms.filter(isSetAside);
  const ended = site.alarms.filter((alarm) => alarm.state === "returned");
  const resting = aside.filter((alarm) => !alarm.active);
  const acknowledgeAll = h("button", { onclick: () => acknowledge(site, ended) }, `Acknowledge all ${ended.length}`);
  return [
    h("section", { key: "alarms", id: "alarms" }, standing.map(card), verdict(site, standing, ended), problems(site)),
    h(
      "section",
      { key: "trends" },
      h(".title", h("h2", "Trends"), spanChooser(page)),
      trendCards(page, detail.main_series, loaded),
    ),
    ended.length > 0 && h(
      "section",
      { key: "ended", id: "ended" },
      h(".title", h("h2", "Ended, and not acknowledged"), ended.length > 1 && acknowledgeAll),
      ended.map(card),
    ),
    resting.length > 0 && h("section", { key: "aside" }, h(".title", h("h2", "Set aside")), resting.map(card)),
  ];
}

// "No active alarms" is said only when it is known.
function verdict(site, standing, ended) {
  const isKnown = isWatched(site) && site.lists_every_alarm;
  const words = isKnown ? h("b", "No active alarms.") : h("b.doubt", "Whether there are alarms is not known.");
  const showEnded = () => document.getElementById("ended").scrollIntoView();
  const more = ended.length > 0 && h("button.plain", { onclick: showEnded }, `${ended.length} ended, not acknowledged ↓`);
  return (more || !standing.length) && h("p.verdict", { class: !standing.length && "card" }, !standing.length && words, more);
}

function problems(site) {
  const reasons = site.why.slice(isWatched(site) ? 0 : 1); // the first is in the banner
  const sensors = h("a", { href: link({ view: "sensors", site: site.name }) }, "See the sensors");
  return reasons.length > 0 && h(".lack", reasons.map((reason) => h("p", reason)), sensors);
}
