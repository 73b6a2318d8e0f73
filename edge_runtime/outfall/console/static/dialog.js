// Forms in a modal dialog, and the line that tells how an action went.

import { h, patch } from "./dom.js";
import { capitalised } from "./format.js";

const SHOW_DONE_MS = 10_000;
let dismissal;

// Calls submit(values) until it succeeds or the dialog is closed, and resolves to whether it succeeded.
// A failure is shown in the form, which keeps what was typed.
export function openForm({ title, text, fields = [], button, submit }) {
  const problem = h("p.problem", { role: "alert" }), confirm = h("button.primary", button);
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const form = h("form", h("h2", title), text && h("p", text), fields, problem, h(".buttons", cancel, confirm));
  const dialog = h("dialog", { "aria-label": title }, form);
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (confirm.ariaDisabled) return;
    Object.assign(confirm, { ariaDisabled: "true", textContent: "Waiting…" });
    problem.textContent = "";
    try {
      await submit(Object.fromEntries(new FormData(form)));
      dialog.close("done");
    } catch (error) {
      if (dialog.open) problem.textContent = capitalised(error.message);
      else showOutcome("failed", error.message);
    }
    Object.assign(confirm, { ariaDisabled: null, textContent: button });
  };
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "done");
    };
  });
}

export function field(label, name, attributes = {}, hint = "") {
  return h("label", label, h("input", { name, autocomplete: "off", ...attributes }), hint && h("small", hint));
}

// Options are pairs of a value and its label.
export function choice(label, name, options, chosen, attributes = {}) {
  const option = ([value, text]) => h("option", { key: value, value, selected: value === chosen }, text);
  return h("label", label, h("select", { name, ...attributes }, options.map(option)));
}

// `kind` is waiting, done or failed. A failure stays until it is closed.
export function showOutcome(kind, text) {
  const place = document.getElementById("outcome"), clear = () => patch(place);
  const close = kind !== "waiting" && h("button.plain", { onclick: clear, "aria-label": "Close" }, "✕");
  clearTimeout(dismissal);
  patch(place, h("p", { class: kind }, h("span", text), close));
  if (kind === "done") dismissal = setTimeout(clear, SHOW_DONE_MS);
}
