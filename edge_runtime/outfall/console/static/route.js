// The address says what is shown, as in #story?site=north&id=19c-4, so that Back, bookmarks and links all work.

export function currentRoute() {
  const [view, query] = location.hash.slice(1).split("?");
  return { ...Object.fromEntries(new URLSearchParams(query)), view };
}

export function link({ view, ...query }) {
  return `#${view}?${new URLSearchParams(Object.entries(query).filter(([, value]) => value))}`;
}

// For a filter or a span: Back then leaves the view, and does not step through them.
export function adjustRoute(route, changes) {
  location.replace(link({ ...route, ...changes }));
}
