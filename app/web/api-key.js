// The API key, stored in `sessionStorage` until the tab closes.

import { showDialog } from "./dialog.js";
import { getElement } from "./dom.js";
import { renderMessage } from "./formatting.js";
import { html } from "./vendor/lit-html.js";

const STORAGE_KEY = "pointproof-key";
const forgetButton = getElement("#forget-key");
let pendingPrompt;

export const getApiKey = () => sessionStorage.getItem(STORAGE_KEY);

/** Resolves to whether the user entered a key. Concurrent calls share one dialog. */
export function promptForKey(reason) {
  pendingPrompt ??= showDialog({
    title: "Enter your API key",
    confirmLabel: "Continue",
    content: html`
      <p>${renderMessage(reason)}</p>
      <div class="field">
        <label for="key">API key</label>
        <input id="key" name="key" type="password" required pattern="[ -~]+" autocomplete="off" />
        <small>It is kept in this tab only, until you close it.</small>
      </div>
    `,
  }).then((fields) => {
    pendingPrompt = null;
    if (fields) sessionStorage.setItem(STORAGE_KEY, String(fields.get("key")).trim());
    forgetButton.hidden = !getApiKey();
    return Boolean(fields);
  });
  return pendingPrompt;
}

forgetButton.hidden = !getApiKey();
forgetButton.addEventListener("click", () => {
  sessionStorage.clear(); // the forms' drafts too, which name this owner's files and models
  location.reload();
});
