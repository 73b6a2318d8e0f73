// Asks the server for its state every second, and shows it.

import { element, fill, localTime, number } from "./text.js";
import { showPanels } from "./trends.js";

const REFRESH_MS = 1000, PATIENCE_MS = 4000, MOST_LISTED = 200;
const SEVERITIES = ["alarm", "warning", "info"], MARKS = { alarm: "■", warning: "▲", info: "●" };
const STATES = { returned: "ended, unacknowledged", out_of_service: "out of service" };
const TIME = /^\d{4}-\d\d-\d\dT[\d:.]+Z$/;

const byId = (id) => document.getElementById(id);
const isUp = (alert) => alert.state === "unacknowledged" || alert.state === "acknowledged";
const isTrusted = (plant) => plant.is_live && plant.standing !== "blind";
let lastHeard = null;

// Whatever goes wrong, in the asking or in the showing, the page says that it is not live.
async function refresh() {
  try {
    const response = await fetch(`state?plant=${Number(location.hash.slice(1)) || 0}`, {
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    show(await response.json());
    lastHeard = new Date();
    document.body.classList.remove("lost");
  } catch (error) {
    const since = lastHeard ? `Nothing below has changed since ${lastHeard.toLocaleString("sv")}. ` : "";
    byId("lost").lastChild.textContent = `This page has lost its server. ${since}Is “outfall console” running?`;
    document.body.classList.add("lost");
    document.title = "NOT LIVE · Outfall";
    console.warn(error);
  }
  setTimeout(refresh, REFRESH_MS);
}

function show({ plants, chosen, panels }) {
  const plant = plants[chosen], doubted = plants.filter((one) => !isTrusted(one));
  const alerts = plants.flatMap((one) => one.alerts.map((alert) => ({ ...alert, plant: one }))).sort(byPriority);
  const up = alerts.filter(isUp).length;
  document.title = [doubted[0]?.standing.toUpperCase(), up && `${up} active`, "Outfall"].filter(Boolean).join(" · ");
  fill(byId("doubts"), doubted.map(banner));
  fill(byId("plants"), plants.map((one, index) => tile(one, index, index === chosen)));
  byId("count").textContent = alerts.length ? `Alarms: ${up} active, of ${alerts.length} listed` : "Alarms";
  fill(byId("alerts"), [
    ...alerts.slice(0, MOST_LISTED).map((alert) => alertRow(alert, plants.length > 1)),
    alerts.length > MOST_LISTED && element("p", "card", `And ${alerts.length - MOST_LISTED} more, of lower priority.`),
    !alerts.length && noAlerts(plants.filter((one) => !isTrusted(one) || !one.lists_every_alarm)),
  ]);
  byId("chosen").textContent = `Trends at ${plant.name} (${plant.timezone} time)`;
  showPanels(byId("panels"), panels, plant, chosen);
  byId("health").classList.toggle("old", !plant.is_live);
  fill(byId("health"), health(plant));
}

function byPriority(a, b) {
  const rank = (alert) => [
    isUp(alert) ? 0 : alert.state === "returned" ? 1 : 2,
    SEVERITIES.indexOf(alert.severity),
    alert.state === "unacknowledged" ? 0 : 1,
    -Date.parse(alert.raised),
  ];
  const [first, second] = [rank(a), rank(b)];
  return first.map((part, i) => part - second[i]).find(Boolean) ?? 0;
}

function banner(plant) {
  const caution = plant.is_live ? "" : " What is shown of it is only the last that was heard.";
  return element("p", "banner", element("strong", "", plant.standing), ` ${plant.name}: ${plant.why[0]}${caution}`);
}

function tile(plant, index, isChosen) {
  const look = !isTrusted(plant) ? "badge untrusted" : plant.standing === "ok" ? "dim" : "badge degraded";
  const standing = plant.standing === "ok" ? "live" : plant.standing; // "ok" would belie the alarms beside it
  const counts = SEVERITIES.map((severity) => {
    const count = plant.alerts.filter((alert) => isUp(alert) && alert.severity === severity).length;
    return count && element("span", `badge ${severity}`, `${MARKS[severity]} ${count}`);
  });
  const link = element("a", "card", element("strong", "", plant.name), element("span", look, standing), ...counts);
  if (plant.replay) link.append(element("span", "badge info", "REPLAY"));
  link.href = `#${index}`;
  link.ariaCurrent = isChosen ? "true" : null;
  return link;
}

function noAlerts(doubted) {
  if (!doubted.length) return element("p", "card", "No alarms.");
  return element("p", "card old doubt", `Unknown at ${doubted.map((plant) => plant.name).join(", ")}.`);
}

function alertRow(alert, namePlant) {
  const { plant, severity, state } = alert, zone = plant.timezone;
  const until = alert.shelved_until && ` until ${localTime(alert.shelved_until, zone)}`;
  const facts = Object.entries(alert.evidence).filter(([, value]) => value != null && value !== "");
  const fact = ([name, value]) => element("div", "", ...term(name.replace(/_s$/, " (s)").replaceAll("_", " "), words(value, zone)));
  return element(
    "article",
    `alert card ${severity} ${isUp(alert) ? state : "quiet"} ${plant.is_live ? "" : "old"}`,
    element("span", `badge ${severity}`, `${MARKS[severity]} ${severity}`),
    element(
      "div",
      "",
      element("p", "dim name", namePlant && `${plant.name} · `, `${alert.kind}/${alert.name}`),
      element("p", "message", alert.message),
      element("dl", "evidence", ...facts.map(fact)),
    ),
    element(
      "div",
      "",
      element("p", "state", STATES[state] ?? state, until, alert.by && ` by ${alert.by}`),
      element("p", "dim", `raised ${localTime(alert.raised, zone)}`),
    ),
  );
}

function words(value, zone) {
  if (value == null || typeof value === "number") return number(value);
  if (typeof value !== "object") return TIME.test(value) ? localTime(value, zone) : String(value);
  if (Array.isArray(value)) return value.map((one) => words(one, zone)).join(", ") || "none";
  const [[firstName, first] = [], ...rest] = Object.entries(value);
  const list = (entries) => entries.map(([name, one]) => `${name} ${words(one, zone)}`).join(", ");
  return firstName === "tag" ? `${words(first, zone)} (${list(rest)})` : list(Object.entries(value));
}

function term(name, text) {
  return [element("dt", "", name), element("dd", "", text)];
}

function health({ status, status_age, standing, why, timezone, units }) {
  const facts = Object.entries({
    Health: standing,
    Model: status?.time && (status.model ?? "none"),
    "Shadow model": status?.models?.shadow,
    "Last status": status?.time && status_age && `${status_age} ago`,
    "Last step": status?.last_step && localTime(status.last_step, timezone),
    Messages: status?.time && `${status.received.toLocaleString("en")}, ${status.rejected} rejected`,
    "Unsent alerts": status?.outbox,
    Version: status?.version,
  });
  const tags = Object.entries(status?.tags ?? {}).sort(([, a], [, b]) => (a.state === "ok") - (b.state === "ok"));
  const row = ([name, tag]) => {
    const reading = tag.state === "ok" ? `${number(tag.value)} ${Object.hasOwn(units, name) ? units[name] : ""}` : tag.state;
    return element("tr", "", element("td", "", name), element("td", tag.state === "ok" ? "" : "doubt", reading));
  };
  return [
    element("dl", "", ...facts.filter(([, text]) => text).flatMap(([name, text]) => term(name, text))),
    ...why.map((text) => element("p", "doubt", text)),
    element("table", "", ...tags.map(row)),
  ];
}

refresh();
