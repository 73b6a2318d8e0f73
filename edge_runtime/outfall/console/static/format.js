// Numbers, ages and times, as an operator reads them.

export const HOUR = 3_600_000, DAY = 24 * HOUR;

export function number(value) {
  if (value == null) return "–";
  if (Math.abs(value) >= 1000) return String(Math.round(value));
  return String(Number(value.toPrecision(Math.abs(value) < 1 ? 3 : 4)));
}

export function amount(value, unit) {
  return `${number(value)} ${unit}`.trim();
}

// A result under the detection limit has no "<": the device keeps only the value that it counts as.
export function labAmount({ value, censored }, unit) {
  return `${censored > 0 ? ">" : ""}${amount(value, unit)}`;
}

export function percent(chance) {
  return chance < 0.01 ? "under 1%" : chance > 0.99 ? "over 99%" : `${Math.round(100 * chance)}%`;
}

export function counted(count, noun) {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

export function capitalised(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

export function sentence(text) {
  return text.endsWith(".") ? text : `${text}.`;
}

export function duration(seconds) {
  if (seconds < 90) return `${Math.round(Math.max(seconds, 0))} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  return seconds < 172_800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86_400)} days`;
}

export function ago(seconds) {
  return seconds == null ? "age unknown" : `${duration(seconds)} ago`;
}

export function since(time, site) {
  return ago((site.now - new Date(time)) / 1000);
}

const calendars = new Map();

export function timeParts(time, timeZone) {
  if (!calendars.has(timeZone)) {
    const fields = { year: "numeric", month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" };
    calendars.set(timeZone, new Intl.DateTimeFormat("en-GB", { timeZone, timeZoneName: "short", ...fields }));
  }
  return Object.fromEntries(calendars.get(timeZone).formatToParts(time).map(({ type, value }) => [type, value]));
}

// In the site's zone, and always with the zone's name: the next row may be another site's.
export function localTime(time, site) {
  const date = new Date(time);
  if (Number.isNaN(date.getTime())) return String(time);
  const { year, month, day, hour, minute, timeZoneName } = timeParts(date, site.timezone);
  const shownYear = year === timeParts(site.now, site.timezone).year ? "" : ` ${year}`;
  return `${day} ${month}${shownYear} ${hour}:${minute} ${timeZoneName}`;
}
