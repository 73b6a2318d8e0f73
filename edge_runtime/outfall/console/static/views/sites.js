// The fleet. The server puts the site in most trouble first.

import { counts, isWatched, severityBadge } from "../alarms.js";
import { h } from "../dom.js";
import { ago, counted, localTime } from "../format.js";
import { link } from "../route.js";

const MOST_ALARMS = 3;

export function render({ state }) {
  return h(".cards", state.sites.map(card));
}

function card(site) {
  const active = site.alarms.filter((alarm) => alarm.active);
  const ended = site.alarms.filter((alarm) => alarm.state === "returned").length;
  const worst = active.find((alarm) => alarm.state === "unacknowledged");
  const isCalm = isWatched(site) && site.lists_every_alarm && !active.length;
  const remarks = [
    active.length > MOST_ALARMS && `${active.length - MOST_ALARMS} more active`,
    site.permits_breached > 0 && `${counted(site.permits_breached, "permit")} past the limit so far`,
    ended > 0 && `${ended} ended, not acknowledged`,
  ];
  return h(
    "article.card.site",
    { key: site.name, class: [!site.is_live && "old", worst && `unacknowledged ${worst.severity}`] },
    h(
      ".heading",
      h("h3", h("a.cover", { href: link({ view: "now", site: site.name }) }, site.name)),
      site.standing !== "ok" && h("span.badge", { class: isWatched(site) ? "degraded" : "untrusted" }, site.standing),
      counts([site]),
    ),
    site.why.length > 0 && h("p.doubt", site.why[0]),
    isCalm && h("p", "No active alarms."),
    active.slice(0, MOST_ALARMS).map((alarm) => h("p", severityBadge(alarm), " ", alarm.message)),
    remarks.filter(Boolean).map((remark) => h("p", h("b", remark))),
    h("p.dim", site.status_age_s != null && `Heard ${ago(site.status_age_s)} · `, `now ${localTime(site.now, site)}`),
  );
}
