// Keeps the page up to date: the state every second, and what the view needs of the past when that may have changed.

import { get } from "./api.js";
import { h, patch } from "./dom.js";
import { banners, header, title } from "./frame.js";
import { currentRoute } from "./route.js";
import { signIn, watchSignIn } from "./signin.js";
import * as lab from "./views/lab.js";
import * as now from "./views/now.js";
import * as past from "./views/past.js";
import * as permits from "./views/permits.js";
import * as sensor from "./views/sensor.js";
import * as sensors from "./views/sensors.js";
import * as sites from "./views/sites.js";
import * as story from "./views/story.js";

// A view has render(page), and may have load(page), whose answer comes back as page.loaded.
const VIEWS = { sites, now, permits, sensors, sensor, lab, past, story };
const POLL_MS = 1000, LOST_MS = 4000, RELOAD_MS = 10_000;

let state = null, heard = Date.now(), polls = 0;
let loading = {}; // for one address: the answer or the failure, and when and after which changes it was asked for

async function poll() {
  const number = ++polls, answer = await get("state", { site: currentRoute().site }, 10).catch(() => null);
  if (answer && number === polls) [state, heard] = [answer, Date.now()];
  draw();
}

function currentPage() {
  const route = currentRoute(), site = state.sites.find(({ name }) => name === state.detail.name);
  if (!Object.hasOwn(VIEWS, route.view)) route.view = state.sites.length > 1 ? "sites" : "now";
  if (!["sites", "past"].includes(route.view) && !state.sites.some(({ name }) => name === route.site)) {
    route.site = site.name;
  }
  return { state, route, site, detail: state.detail };
}

function load(page) {
  const address = JSON.stringify(page.route), view = VIEWS[page.route.view];
  const changes = page.state.sites.map((site) => `${site.changes} ${site.is_live}`).sort().join();
  if (loading.address !== address) loading = { address };
  const mine = loading, isFresh = mine.changes === changes && Date.now() - mine.asked < (view.RELOAD_MS ?? RELOAD_MS);
  if (!view.load || mine.isPending || isFresh) return;
  Object.assign(mine, { changes, asked: Date.now(), isPending: true });
  view.load(page).then(
    (loaded) => Object.assign(mine, { loaded, failure: null }),
    (error) => Object.assign(mine, { failure: error.message }),
  ).then(() => {
    mine.isPending = false;
    draw();
  });
}

function draw() {
  const isLost = Date.now() - heard > LOST_MS, page = state?.detail && currentPage();
  document.body.classList.toggle("lost", isLost);
  document.title = title(state, isLost);
  patch(document.getElementById("banners"), banners(page, isLost));
  if (!state) return;
  watchSignIn(state);
  if (page?.route.site && page.route.site !== page.site.name && page.route.view !== "past") return; // it is on its way
  patch(document.getElementById("header"), header(state, page));
  patch(document.getElementById("view"), page ? content(page) : signInFirst());
}

function content(page) {
  load(page);
  const { view } = page.route, parts = VIEWS[view].render({ ...page, loaded: loading.loaded });
  return h("", { key: view, class: `${view}-view` }, loading.failure && h("p.lack", loading.failure), parts);
}

function signInFirst() {
  loading = {};
  return h(".card.welcome", h("h2", "Sign in to see the plant"), h("button.primary", { onclick: signIn }, "Sign in"));
}

addEventListener("hashchange", ({ oldURL, newURL }) => {
  if (oldURL.split("?")[0] !== newURL.split("?")[0]) {
    scrollTo(0, 0);
    document.getElementById("view").focus({ preventScroll: true });
  }
  draw();
  poll();
});
addEventListener("changed", poll); // by an action or a sign-in
document.addEventListener("visibilitychange", draw); // a phone that wakes must not show old figures as live
setInterval(() => Date.now() - heard > LOST_MS && draw(), POLL_MS);

while (true) {
  await poll().catch(reportError);
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
}
