// Past alerts and operators' actions, by site, time and kind.

import { alarmCard } from "../alarms.js";
import { get } from "../api.js";
import { choice, field } from "../dialog.js";
import { h } from "../dom.js";
import { localTime } from "../format.js";
import { adjustRoute } from "../route.js";

const KINDS = [
  ["", "All alerts"],
  ["limit", "Limits"],
  ["event", "Events"],
  ["sensor", "Sensors"],
  ["model", "Models"],
  ["system", "System"],
  ["actions", "Who did what"],
];
const AT_ONCE = 3; // a browser has six connections, and the state must always get one

export const RELOAD_MS = 60_000;

export async function load({ state, route: { site: chosen, kind, from, until } }) {
  const waiting = state.sites.map(({ name }) => name).filter((name) => !chosen || name === chosen), answers = [];
  const askEach = async () => {
    for (let site; (site = waiting.shift());) {
      const answer = await get("past", { site, kind, from, until }).catch((error) => ({ items: [], lack: error.message }));
      answers.push({ site, ...answer });
    }
  };
  await Promise.all(Array.from({ length: AT_ONCE }, askEach));
  return answers;
}

export function render({ state, route, loaded }) {
  const isFleet = state.sites.length > 1, rows = [];
  for (const { site: name, items } of loaded ?? []) {
    const site = state.sites.find((one) => one.name === name);
    if (site) rows.push(...items.map((item) => ({ site, item, time: new Date(item.raised ?? item.time) })));
  }
  const card = route.kind === "actions" ? actionCard : alarmCard, lacks = loaded?.filter(({ lack }) => lack) ?? [];
  return [
    filters(state, route),
    lacks.map(({ site, lack }) => h("p.lack", isFleet && `${site}: `, lack)),
    !loaded && h("p.dim", "Asking…"),
    loaded && !rows.length && !lacks.length && h("p.card", "Nothing of this kind in this time."),
    rows.sort((a, b) => b.time - a.time).map(({ site, item }) => card(site, item, { namesSite: isFleet })),
  ];
}

function filters(state, route) {
  const onchange = ({ target }) => adjustRoute(route, { [target.name]: target.value });
  const names = state.sites.map(({ name }) => name).sort();
  return h(
    ".title.filters",
    names.length > 1 && choice("Site", "site", [["", "All sites"], ...names.map((n) => [n, n])], route.site, { onchange }),
    choice("Kind", "kind", KINDS, route.kind, { onchange }),
    field("From", "from", { type: "date", value: route.from, onchange }),
    field("To", "until", { type: "date", value: route.until, onchange }),
  );
}

function actionCard(site, entry, { namesSite }) {
  return h(
    "article.card.action",
    h("p", h("b", entry.by || "Unnamed"), entry.ok ? ": " : " was refused: ", entry.message),
    h("p.dim", namesSite && `${site.name} · `, localTime(entry.time, site)),
  );
}
