// Labeled form controls. Each renders `value` and calls `onChange`; the form renders again on `input`.

import { renderMessage } from "../formatting.js";
import { html, live, nothing } from "../vendor/lit-html.js";
import { fieldErrors } from "./field-errors.js";

export const getInvalidState = (id) => (fieldErrors.has(id) ? "true" : nothing);

/** A field's error and hint, which its control names in `aria-describedby`. */
export const renderDescription = (id, hint) => html`
  <small id="${id}-hint">
    ${fieldErrors.has(id) ? html`<b class="field-error">${renderMessage(fieldErrors.get(id))}</b>` : nothing}
    ${hint ? renderMessage(hint) : nothing}
  </small>
`;

/** @param {FieldOptions<string> & {placeholder?: string}} options */
export const renderTextField = ({ id, label, hint, value = "", placeholder = "", onChange }) => html`
  <div class="field">
    <label for=${id}>${label}</label>
    <input
      id=${id}
      aria-describedby="${id}-hint"
      aria-invalid=${getInvalidState(id)}
      autocomplete="off"
      autocapitalize="off"
      spellcheck="false"
      placeholder=${placeholder}
      .value=${live(value)}
      @input=${(event) => onChange(event.target.value)}
    />
    ${renderDescription(id, hint)}
  </div>
`;

/**
 * Each of `options` is a value, or a pair of a value and its text.
 * @param {FieldOptions<string> & {options: (string | string[])[]}} options
 */
export function renderSelectField({ id, label, hint, value = "", options, onChange }) {
  function renderOption(option) {
    const [optionValue, text] = Array.isArray(option) ? option : [option, option];
    return html`<option value=${optionValue} .selected=${live(optionValue === value)}>${text}</option>`;
  }
  return html`
    <div class="field">
      <label for=${id}>${label}</label>
      <select
        id=${id}
        aria-describedby="${id}-hint"
        aria-invalid=${getInvalidState(id)}
        @input=${(event) => onChange(event.target.value)}
      >
        ${options.map(renderOption)}
      </select>
      ${renderDescription(id, hint)}
    </div>
  `;
}

/** @param {FieldOptions<boolean>} options */
export const renderCheckbox = ({ id, label, hint, value = false, onChange }) => html`
  <div class="check">
    <input
      id=${id}
      type="checkbox"
      aria-describedby="${id}-hint"
      aria-invalid=${getInvalidState(id)}
      .checked=${live(value)}
      @input=${(event) => onChange(event.target.checked)}
    />
    <label for=${id}>${label}</label>
    ${renderDescription(id, hint)}
  </div>
`;

/**
 * A checkbox that appends `item` to `selected`, or removes it.
 * @param {string} id The id of the list.
 * @param {string[]} selected
 * @param {string} item
 * @param {string} [hint]
 */
export function renderItemCheckbox(id, selected, item, hint) {
  const onChange = (checked) => (checked ? selected.push(item) : selected.splice(selected.indexOf(item), 1));
  return renderCheckbox({ id: `${id}.${item}`, label: item, hint, value: selected.includes(item), onChange });
}

export function renderCheckboxList(id, label, items, selected) {
  if (!items.length) return nothing;
  return html`
    <fieldset id=${id} tabindex="-1">
      <legend>${label}</legend>
      <div class="checks">${items.map((item) => renderItemCheckbox(id, selected, item))}</div>
      ${renderDescription(id, "")}
    </fieldset>
  `;
}

export const renderFormSection = (title, hint, content) => html`
  <section class="form-section" aria-label=${title}>
    <div>
      <h2>${title}</h2>
      <p class="note">${hint}</p>
    </div>
    <div class="stack">${content}</div>
  </section>
`;

/** Collapsed fields. `changes` lists those that differ from their defaults, and is always visible. */
export const renderDetails = (summary, changes, content) => html`
  <details>
    <summary>${summary} ${changes.map((change) => html`<span class="change">${change}</span> `)}</summary>
    <div class="stack">${content}</div>
  </details>
`;

export const renderFormFooter = (content) => html`
  <div class="form-section form-footer"><div>${content}</div></div>
`;
