// Every tag's newest value, with those in doubt first, and the device itself.

import { h } from "../dom.js";
import { ago } from "../format.js";
import { link } from "../route.js";
import { reading } from "../trends.js";

export function render({ site, detail }) {
  const tags = detail.values.filter(({ series }) => series.startsWith("tags/"));
  const facts = { Health: site.standing, "Last heard": ago(site.status_age_s), ...detail.device };
  return [
    h(".cards.small", tags.sort((a, b) => Boolean(b.doubt) - Boolean(a.doubt)).map((tag) => card(site, tag))),
    h(
      "section",
      h(".title", h("h2", "Device")),
      h("dl.card", Object.entries(facts).map(([name, fact]) => h("", h("dt", name), h("dd", String(fact ?? "none"))))),
    ),
  ];
}

function card(site, tag) {
  const href = link({ view: "sensor", site: site.name, series: tag.series });
  return h(
    "article.card.summary.tag",
    { key: tag.name, class: tag.is_old && "old" },
    h("", h("h3", h("a.cover", { href }, tag.title)), tag.doubt && h("p.doubt", tag.doubt)),
    reading(tag),
  );
}
