import { api } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { field, form } from "../lib/forms.js";

/**
 * The address is left alone, so a deep link opens after the sign-in.
 * @param {import("../lib/page.js").Page} page
 * @param {(session: any) => void} signedIn
 */
export function signInPage(page, signedIn) {
  const name = h("input", { name: "user", required: true, autocomplete: "username", autocapitalize: "none", spellcheck: "false" });
  const password = h("input", { name: "password", type: "password", required: true, autocomplete: "current-password" });
  page.add(h("div", { class: "card sign-in" },
    h("h1"),
    h("p", null, "Use the name and password that you give to a Kafka client."),
    form([field("User", name), field("Password", password)], h("button", { type: "submit", class: "primary" }, "Sign in"),
      async (body) => signedIn(await api("session", { method: "POST", body })))));
  page.setTitle("Sign in");
  name.focus();
}
