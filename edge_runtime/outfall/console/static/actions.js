// What an operator can do. Nothing is shown as done until the device has confirmed it.

import { NOT_SIGNED_IN, post } from "./api.js";
import { choice, field, openForm, showOutcome } from "./dialog.js";
import { capitalised, labAmount, localTime, sentence } from "./format.js";
import { isSignedIn, signIn } from "./signin.js";

const DOUBLE_TAP_MS = 500;
const SHELVES = [[3600, "1 hour"], [14_400, "4 hours"], [43_200, "12 hours"], [86_400, "1 day"], [604_800, "7 days"]];
const MAINTENANCE = [[900, "15 minutes"], [1800, "30 minutes"], [3600, "1 hour"], [14_400, "4 hours"], [86_400, "1 day"]];

const unanswered = new Map(); // a form's attempt is kept until it is answered, so that sending it again does it once
let isBusy = false;

export function acknowledge(site, alarms) {
  return atOnce(site, { action: "acknowledge", alerts: alarms.map((alarm) => alarm.id) });
}

export function judge(site, alarm) {
  const verdicts = [["", "Choose…"], ["real", "A real event"], ["false", "A false alarm"]];
  return withForm(site, {
    title: "Was this event real?",
    text: `${sentence(alarm.message)} Retraining learns from your answer.`,
    fields: [choice("Verdict", "verdict", verdicts, "", { required: true }), noteField("What it was")],
    button: "Record verdict",
    request: ({ verdict, note }) => ({ action: "acknowledge", alerts: [alarm.id], real: verdict === "real", note }),
  });
}

export function shelve(site, alarm) {
  return withForm(site, {
    title: `Shelve ${alarm.key}`,
    text: `${sentence(alarm.message)} It stays quiet for this long, even if it gets worse.`,
    fields: [choice("For", "seconds", [...SHELVES, ["", "Until it is brought back"]], 3600), noteField("Why")],
    button: "Shelve",
    request: ({ seconds, note }) => ({ action: "shelve", alarm: alarm.key, seconds: seconds ? +seconds : null, note }),
  });
}

export function unshelve(site, alarm) {
  return atOnce(site, { action: "shelve", alarm: alarm.key, seconds: 0 });
}

export function startMaintenance(site, sensor) {
  return withForm(site, {
    title: `Work on ${sensor.title}`,
    text: "Its readings are not used meanwhile, so its limits are not checked.",
    fields: choice("For", "seconds", MAINTENANCE, 1800),
    button: "Start maintenance",
    request: ({ seconds }) => ({ action: "maintain", tag: sensor.name, seconds: +seconds }),
  });
}

export function endMaintenance(site, sensor) {
  return atOnce(site, { action: "maintain", tag: sensor.name, seconds: 0 });
}

export function enterResult(site, tags) {
  const options = tags.map((tag) => [tag.name, tag.unit ? `${tag.title} (${tag.unit})` : tag.title]);
  return withForm(site, {
    title: "Enter a lab result",
    fields: [
      choice("Test", "tag", tags.length > 1 ? [["", "Choose…"], ...options] : options, "", { required: true }),
      valueField(),
      field("Sampled", "sampled", { type: "datetime-local", required: true }, `In ${site.timezone} time.`),
      noteField("Note"),
    ],
    button: "Store result",
    request: (values) => ({ action: "lab", ...values }),
  });
}

export function correctResult(site, tag, result) {
  return withForm(site, {
    title: `Correct ${tag.title}`,
    text: `${described(site, tag, result)} To confirm a queried result, enter it again as the lab wrote it.`,
    fields: [valueField(), noteField("Why")],
    button: "Correct result",
    request: (values) => ({ ...naming(result), ...values }),
  });
}

export function withdrawResult(site, tag, result) {
  return withForm(site, {
    title: `Withdraw ${tag.title}`,
    text: `${described(site, tag, result)} Withdraw it if it was entered under the wrong test or date.`,
    fields: noteField("Why"),
    button: "Withdraw result",
    request: ({ note }) => ({ ...naming(result), value: null, note }),
  });
}

function described(site, tag, result) {
  const stands = result.censored < 0 ? "was under the detection limit, and counts as" : "stands at";
  return `The sample of ${localTime(result.sampled, site)} ${stands} ${labAmount(result, tag.unit)}.`;
}

function naming({ tag, sampled, value }) {
  return { action: "lab", tag, sampled: new Date(sampled).toISOString(), was: value };
}

function valueField() {
  return field("Result", "value", { required: true }, "Such as 42.5, <25 or >200.");
}

function noteField(label) {
  return field(`${label} (optional)`, "note", { maxlength: 500 });
}

async function withForm(site, { request, ...form }) {
  if (isBusy || !(isSignedIn() || await signIn())) return;
  await openForm({ ...form, submit: (values) => send(site, request(values)) });
}

async function atOnce(site, form) {
  if (isBusy || !(isSignedIn() || await signIn())) return;
  showOutcome("waiting", `Waiting for ${site.name} to confirm…`);
  await send(site, form).catch((error) => showOutcome("failed", error.message));
}

// It takes at least as long as a double tap, or the second tap would land on whatever has moved under the finger.
async function send(site, form) {
  const meaning = JSON.stringify([site.name, form]), attempt = unanswered.get(meaning) ?? crypto.randomUUID();
  const pause = new Promise((resolve) => setTimeout(resolve, DOUBLE_TAP_MS));
  isBusy = true;
  try {
    const { confirmed } = await post("act", { ...form, site: site.name, attempt }).finally(() => pause);
    unanswered.delete(meaning);
    showOutcome("done", `Confirmed by ${site.name}: ${confirmed}`);
  } catch (error) {
    if (error.status === NOT_SIGNED_IN && await signIn()) return await send(site, form);
    if (!error.isUncertain) {
      unanswered.delete(meaning);
      throw new Error(`Not done. ${capitalised(error.message)}`);
    }
    unanswered.set(meaning, attempt);
    throw new Error(`Not confirmed: it may or may not have been done, and it is safe to try again. ${error.message}`);
  } finally {
    isBusy = false;
    dispatchEvent(new Event("changed"));
  }
}
