// An alarm's card and buttons, and the badges that count a site's alarms.

import { acknowledge, judge, shelve, unshelve } from "./actions.js";
import { h } from "./dom.js";
import { duration, localTime, since } from "./format.js";
import { link } from "./route.js";

export const MARKS = { alarm: "■", warning: "▲", info: "●" };
const WORDS = { alarm: "Alarm", warning: "Warning", info: "Notice" };

export const isAnnunciated = (alarm) => ["unacknowledged", "acknowledged"].includes(alarm.state);
export const isSetAside = (alarm) => ["shelved", "out_of_service", "suppressed"].includes(alarm.state);
export const isWatched = (site) => site.is_live && site.standing !== "blind";

export function counts(sites) {
  const alarms = sites.flatMap((site) => site.alarms);
  const badges = Object.keys(MARKS).map((severity) => {
    const count = alarms.filter((alarm) => alarm.severity === severity && isAnnunciated(alarm)).length;
    const label = `${count} active: ${WORDS[severity]}`;
    return count > 0 && h("span.badge", { class: severity, "aria-label": label }, `${MARKS[severity]} ${count}`);
  });
  const silenced = alarms.filter((alarm) => alarm.active && isSetAside(alarm)).length;
  return [...badges, silenced > 0 && h("span.badge.silenced", `${silenced} silenced`)].filter(Boolean);
}

export function severityBadge({ severity }) {
  return h("span.badge", { class: severity }, `${MARKS[severity]} ${WORDS[severity]}`);
}

// `buttons` go at its foot. With `isLink`, the whole card opens the alarm's story.
export function alarmCard(site, alarm, { buttons = [], isLink = true, namesSite = false } = {}) {
  const href = link({ view: "story", site: site.name, id: alarm.id });
  const look = [alarm.severity, alarm.state, alarm.active ? "active" : "ended", !site.is_live && alarm.active && "old"];
  const times = [
    `Raised ${localTime(alarm.raised, site)}`,
    alarm.ended && `lasted ${duration((alarm.ended - new Date(alarm.raised)) / 1000)}`,
    alarm.active && `as of ${since(alarm.time, site)}`,
  ];
  const message = alarm.message.replace(/^Ended: /, "") || "It has not been raised.";
  return h(
    "article.card.alert",
    { key: `${site.name} ${alarm.id}`, class: look },
    h(
      ".heading",
      severityBadge(alarm),
      h("span.state", stateInWords(site, alarm)),
      h("span.name.dim", namesSite && `${site.name} · `, alarm.key),
    ),
    h("p.message", isLink ? h("a.cover", { href }, message) : message),
    h("p.times.dim", times.filter(Boolean).join(" · ")),
    buttons.length > 0 && h(".buttons", buttons),
  );
}

function stateInWords(site, alarm) {
  const by = alarm.by ? ` by ${alarm.by}` : "", still = alarm.active ? "Still active. " : "";
  const words = {
    unacknowledged: "Not acknowledged",
    acknowledged: `Acknowledged${by}`,
    returned: "Ended, not acknowledged",
    normal: alarm.by ? `Ended, acknowledged${by}` : "Ended",
    shelved: `${still}Shelved${by} until ${localTime(alarm.shelved_until, site)}`,
    out_of_service: `${still}Taken out of service${by}`,
    suppressed: `${still}Explained by another cause`,
  }[alarm.state];
  return words + (alarm.real == null ? "" : alarm.real ? " · Real" : " · False alarm");
}

export function alarmButtons(site, alarm) {
  const button = (label, action, look = "") => h("button", { key: label, class: look, onclick: action }, label);
  const stands = site.alarms.some(({ id }) => id === alarm.id);
  return [
    ["unacknowledged", "returned"].includes(alarm.state) &&
      button("Acknowledge", () => acknowledge(site, [alarm]), alarm.active ? "primary" : ""),
    alarm.kind === "event" && alarm.severity !== "info" && button("Judge…", () => judge(site, alarm)),
    stands && isAnnunciated(alarm) && button("Shelve…", () => shelve(site, alarm)),
    stands && ["shelved", "out_of_service"].includes(alarm.state) && button("Bring back", () => unshelve(site, alarm)),
  ].filter(Boolean);
}
