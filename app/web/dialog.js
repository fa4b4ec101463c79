// Modal dialogs.

import { html, render } from "./vendor/lit-html.js";

/**
 * Resolves to the form data of `content` if the user confirms, and otherwise to null.
 * @returns {Promise<FormData | null>}
 */
export function showDialog({ title, content, confirmLabel, isDestructive = false }) {
  const dialog = document.createElement("dialog");
  dialog.ariaLabel = title;
  render(
    html`
      <form method="dialog">
        <h2>${title}</h2>
        ${content}
        <p class="actions">
          <button class=${isDestructive ? "danger" : "primary"} value="confirmed">${confirmLabel}</button>
          <button formnovalidate ?autofocus=${isDestructive}>${isDestructive ? "Keep it" : "Not now"}</button>
        </p>
      </form>
    `,
    dialog,
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      resolve(
        dialog.returnValue === "confirmed" ? new FormData(dialog.querySelector("form") ?? undefined) : null,
      );
      dialog.remove();
    });
  });
}
