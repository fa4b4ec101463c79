// What every form does: it keeps a draft across navigation and reloads, submits a job, and marks errors.

import { withErrorAlert } from "../alerts.js";
import { getJobLink } from "../components/job.js";
import { renderHeading } from "../components/layout.js";
import { getElement } from "../dom.js";
import { navigate, replaceQuery } from "../router.js";
import { html } from "../vendor/lit-html.js";
import { FieldError, fieldErrors, locateErrors } from "./field-errors.js";

const getStorageKey = (path) => `pointproof-draft-${path}`;

/**
 * Returns the saved draft of the form at the context's path. A draft is plain JSON.
 * @template {object} Draft
 * @param {ViewContext} context
 * @param {Draft} defaults
 * @returns {Draft}
 */
export function loadDraft({ path }, defaults) {
  return { ...defaults, ...JSON.parse(sessionStorage.getItem(getStorageKey(path)) ?? "{}") };
}

/**
 * Shows a form, and returns a function that saves `draft` and renders it again. Input does that too.
 * @param {ViewContext} context
 * @param {object} options
 * @param {object} options.draft
 * @param {string} options.title
 * @param {Content} options.subtitle
 * @param {() => Content} options.renderSections
 * @param {string} options.submitLabel
 * @param {() => Promise<Job>} options.submitJob
 * @param {() => Record<string, string[]>} [options.listExpandedIds] See `locateErrors`.
 */
export function showForm(context, options) {
  const { draft, title, subtitle, renderSections, submitLabel, submitJob, listExpandedIds } = options;
  let isSubmitted = false;

  function updateForm() {
    if (context.signal.aborted) return;
    sessionStorage.setItem(getStorageKey(context.path), JSON.stringify(draft));
    context.show(
      title,
      html`
        ${renderHeading({ title, subtitle })}
        <form @input=${handleInput} @submit=${withErrorAlert(handleSubmit)}>
          ${renderSections()}
          <div class="form-section form-footer submit">
            <div><button class="primary">${submitLabel}</button></div>
          </div>
        </form>
      `,
    );
  }

  function handleInput({ target }) {
    fieldErrors.delete(target.id);
    updateForm();
  }

  async function handleSubmit({ currentTarget: form }) {
    // The form stays on the page until the job's view has loaded.
    if (isSubmitted) return;
    fieldErrors.clear();
    try {
      navigate(getJobLink(await submitJob()));
      isSubmitted = true;
    } catch (error) {
      throw context.signal.aborted ? error : new Error(markErrors(error, [...form.elements]));
    }
  }

  /** Marks the fields that `error` is about, focuses the first, and returns the text for the alert. */
  function markErrors(error, controls) {
    const errors =
      error instanceof FieldError
        ? [{ control: controls.find(({ id }) => id === error.id), message: error.message }]
        : locateErrors(error.message, controls, listExpandedIds?.() ?? {});
    for (const { control, message } of errors) {
      if (control) fieldErrors.set(control.id, message);
    }
    updateForm();
    const invalidControls = controls.filter(({ id }) => fieldErrors.has(id));
    for (const details of document.querySelectorAll("details")) {
      details.open ||= invalidControls.some((control) => details.contains(control));
    }
    invalidControls[0]?.focus({ preventScroll: true });
    invalidControls[0]?.scrollIntoView({ block: "center" }); // clear of the alert
    return [...new Set(errors.map(describeError))].join("; ");
  }

  fieldErrors.clear();
  // The draft has taken the query's values, which must not override later changes on Back or a reload.
  replaceQuery({});
  updateForm();
  return updateForm;
}

function describeError({ control, message }) {
  if (!control?.labels?.length || control.type === "file") return message;
  return `${getElement(`label[for="${CSS.escape(control.id)}"]`).textContent}: ${message}`;
}
