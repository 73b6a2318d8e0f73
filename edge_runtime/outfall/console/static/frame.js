// What surrounds every view: the banners, the header with its tabs, and the window's title.

import { counts, isAnnunciated, isWatched } from "./alarms.js";
import { h } from "./dom.js";
import { counted } from "./format.js";
import { link } from "./route.js";
import { signIn, signOut } from "./signin.js";

const TABS = { now: "Now", permits: "Permits", sensors: "Sensors", lab: "Lab", past: "Past" };
const TAB_OF = { sensor: "sensors", story: "past" };

export function title(state, isLost) {
  if (isLost) return "NOT LIVE · Outfall";
  const sites = state?.sites ?? [], unseen = sites.find((site) => !isWatched(site));
  const active = sites.flatMap((site) => site.alarms).filter(isAnnunciated).length;
  return [unseen?.standing.toUpperCase(), active && `${active} active`, "Outfall"].filter(Boolean).join(" · ");
}

export function banners(page, isLost) {
  if (isLost) return banner("Not live", "This page has lost its server. What it shows is out of date.");
  if (!page || isAboutAll(page) || isWatched(page.site)) return null;
  return banner(page.site.standing, `${page.site.name}: ${page.site.why[0]}`);
}

function banner(word, text) {
  return h("p.banner", h("strong", word), " ", text);
}

export function header(state, page) {
  const account = state.operator
    ? h("button.plain", { onclick: signOut }, h("b", state.operator), " · Sign out")
    : !state.must_sign_in && h("button.plain", { onclick: signIn }, "Sign in");
  const name = page && !isAboutAll(page) ? page.site.name : "Outfall";
  return [
    h(".bar", h("h1", name), page?.site.replay && h("span.badge.info", "Replay"), page && tabs(page), account),
    page && state.sites.length > 1 && page.route.view !== "sites" && otherSites(page),
    state.hidden_sites > 0 && h("p.lack", `${counted(state.hidden_sites, "site")} not shown: your login could not read
      there when you signed in.`),
  ];
}

function isAboutAll({ state, route }) {
  return route.view === "sites" || (route.view === "past" && !route.site && state.sites.length > 1);
}

function tabs(page) {
  const { route, site } = page, current = TAB_OF[route.view] ?? route.view;
  const [names, chosen] = isAboutAll(page) ? [{ sites: "Sites", past: "Past" }, null] : [TABS, site.name];
  const tab = ([view, label]) => h(
    "a",
    { key: view, href: link({ view, site: chosen }), "aria-current": view === current && "page" },
    label,
    view === "now" && current !== "now" && counts([site]).slice(0, 1),
  );
  return h("nav", { "aria-label": "Views" }, Object.entries(names).map(tab));
}

// Trouble elsewhere must show while one site is being looked at.
function otherSites(page) {
  const others = page.state.sites.filter((site) => isAboutAll(page) || site !== page.site);
  const unseen = others.filter((site) => !isWatched(site)).length, badges = counts(others);
  return h(
    "a.others",
    { href: link({ view: "sites" }) },
    "‹ All sites",
    (badges.length > 0 || unseen > 0) && !isAboutAll(page) && h("span.dim", "Elsewhere:"),
    badges,
    unseen > 0 && h("span.badge.untrusted", `${unseen} not watched`),
  );
}
