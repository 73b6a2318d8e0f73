// Lab results: entering one, and correcting or withdrawing those that are there.

import { correctResult, enterResult, withdrawResult } from "../actions.js";
import { get } from "../api.js";
import { field } from "../dialog.js";
import { h } from "../dom.js";
import { labAmount, localTime, since } from "../format.js";
import { adjustRoute } from "../route.js";

const MOST_LISTED = 100;

export const RELOAD_MS = 30_000;
export const load = ({ site, route }) => get("results", { site: site.name, until: route.until });

export function render({ site, route, detail, loaded }) {
  const tags = detail.values.filter(({ kind }) => kind === "lab");
  if (!tags.length) return h("p.card", "This site has no lab tests. Each is a tag with a lab_delay in its site file.");
  const onchange = ({ target }) => adjustRoute(route, { until: target.value });
  return [
    h(
      ".title.filters",
      h("button.primary", { onclick: () => enterResult(site, tags) }, "Enter a result…"),
      field("Sampled up to", "until", { type: "date", value: route.until, onchange }),
    ),
    loaded?.lack && h("p.lack", loaded.lack),
    !loaded && h("p.dim", "Asking the device…"),
    loaded?.items.length === 0 && h("p.card", "No results in these 90 days."),
    loaded?.items.slice(0, MOST_LISTED).map((result) => row(site, tags, result)),
    loaded?.items.length > MOST_LISTED && h("p.dim", "For older results, choose an earlier date."),
  ];
}

function row(site, tags, result) {
  const tag = tags.find(({ name }) => name === result.tag) ?? { title: result.tag, unit: "" };
  const remarks = [
    `Sampled ${localTime(result.sampled, site)}`,
    result.sampled <= site.now && since(result.sampled, site),
    result.censored < 0 && "stands for a result under the detection limit",
    result.by && `entered by ${result.by}`,
    result.note && `“${result.note}”`,
  ];
  return h(
    "article.card.result",
    { key: `${result.tag} ${result.sampled}` },
    h("", h("p", tag.title, " ", h("b", labAmount(result, tag.unit))), h("p.dim", remarks.filter(Boolean).join(" · "))),
    h(
      ".buttons",
      h("button", { onclick: () => correctResult(site, tag, result) }, "Correct…"),
      h("button", { onclick: () => withdrawResult(site, tag, result) }, "Withdraw…"),
    ),
  );
}
