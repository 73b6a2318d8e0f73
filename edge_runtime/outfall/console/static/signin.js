// Signing in and out.

import { post } from "./api.js";
import { field, openForm, showOutcome } from "./dialog.js";

let known = {};

export function watchSignIn(state) {
  known = state;
}

export function isSignedIn() {
  return Boolean(known.operator);
}

// Resolves to whether the operator did sign in.
export function signIn() {
  const hint = known.may_omit_password ? "Leave it empty if the broker has no logins." : "";
  return openForm({
    title: "Sign in",
    text: "Use your own broker login. What you do here is recorded under this name.",
    fields: [
      field("Name", "name", { required: true, autocomplete: "username", autocapitalize: "none" }),
      field("Password", "password", { type: "password", required: !hint, autocomplete: "current-password" }, hint),
    ],
    button: "Sign in",
    async submit(credentials) {
      await post("sign-in", credentials);
      known = { ...known, operator: credentials.name };
      dispatchEvent(new Event("changed"));
    },
  });
}

export async function signOut() {
  await post("sign-out", {}).catch((error) => showOutcome("failed", `You are still signed in. ${error.message}`));
  dispatchEvent(new Event("changed"));
}
