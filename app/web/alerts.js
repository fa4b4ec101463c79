// The alert that reports a failed user action.

import { getElement } from "./dom.js";
import { renderMessage } from "./formatting.js";
import { html, nothing, render } from "./vendor/lit-html.js";

const alertContainer = getElement("#alert");

export function clearAlert() {
  render(nothing, alertContainer);
}

/** @param {string} message */
export function showAlert(message) {
  render(
    html`<div class="problem">
      <p>${renderMessage(message)}</p>
      <button @click=${clearAlert}>Dismiss</button>
    </div>`,
    alertContainer,
  );
}

/** Shows `error`, unless it comes from a request that navigation aborted. */
export function showError(error) {
  if (error.name !== "AbortError") showAlert(error.message);
}

/**
 * Returns an event handler that runs `action` and shows its error.
 *
 * It ignores events while `action` is pending, and the second click of a double click: by then the first
 * may have put another action under the pointer.
 */
export const withErrorAlert = (action) => async (event) => {
  event.preventDefault();
  const control = event.submitter ?? event.currentTarget;
  if (control.ariaBusy === "true" || event.detail > 1) return;
  clearAlert();
  control.ariaBusy = "true";
  try {
    await action(event);
  } catch (error) {
    showError(error);
  } finally {
    control.ariaBusy = null;
  }
};

// A held Enter key would click a button repeatedly.
addEventListener("keydown", (event) => {
  if (event.repeat && event.key === "Enter") event.preventDefault();
});
