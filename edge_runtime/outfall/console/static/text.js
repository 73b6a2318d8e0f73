// Building elements. Strings only ever become text nodes, so markup in a name stays text.

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children.filter(Boolean));
  return made;
}

// Leaves unchanged content alone, so that a selection or a click is not lost to a refresh.
export function fill(parent, children) {
  const next = children.filter(Boolean);
  const same = next.length === parent.children.length && next.every((one, i) => one.isEqualNode(parent.children[i]));
  if (!same) parent.replaceChildren(...next);
}

export function number(value) {
  if (value == null) return "–";
  return String(Math.abs(value) >= 1000 ? Math.round(value) : Number(value.toPrecision(4)));
}

const clocks = new Map();

export function localTime(time, timeZone) {
  if (!clocks.has(timeZone)) {
    clocks.set(timeZone, new Intl.DateTimeFormat("sv", { timeZone, dateStyle: "short", timeStyle: "medium" }));
  }
  const date = new Date(time);
  return Number.isNaN(date.getTime()) ? String(time) : clocks.get(timeZone).format(date);
}
