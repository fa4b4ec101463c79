// A file input that also accepts drag and drop.

import { clearAlert, showAlert } from "../alerts.js";
import { html, nothing } from "../vendor/lit-html.js";
import { getInvalidState, renderDescription } from "./controls.js";
import { fieldErrors } from "./field-errors.js";

/**
 * @param {object} options
 * @param {string} options.id
 * @param {string} options.label
 * @param {string} options.prompt The text while there is no `filename`.
 * @param {string} options.hint
 * @param {string} [options.filename] The name of the chosen file.
 * @param {(file: File) => void} options.onFile
 */
export function renderDropZone({ id, label, prompt, hint, filename, onFile }) {
  function selectFile(file) {
    clearAlert();
    fieldErrors.delete(id);
    onFile(file);
  }
  function handleChange({ target }) {
    if (target.files.length) selectFile(target.files[0]);
    target.value = ""; // so that selecting the same file again fires `change`
  }
  const createDragHandler = (isOver) => (event) => {
    event.preventDefault();
    event.currentTarget.classList.toggle("over", isOver);
  };
  function handleDrop(event) {
    createDragHandler(false)(event);
    const { files, items } = event.dataTransfer;
    const directory = [...items].map((item) => item.webkitGetAsEntry()).find((entry) => entry?.isDirectory);
    if (directory) showAlert(`${directory.name} is a directory: drop a zip or tar of it`);
    else if (files.length > 1)
      showAlert(`${files.length} files were dropped: drop one, or a zip or tar of them`);
    else if (files.length) selectFile(files[0]);
  }
  return html`
    <label
      class="drop"
      ?data-filled=${Boolean(filename)}
      @dragover=${createDragHandler(true)}
      @dragleave=${createDragHandler(false)}
      @drop=${handleDrop}
    >
      <input
        id=${id}
        type="file"
        aria-label=${label}
        aria-describedby="${id}-hint"
        aria-invalid=${getInvalidState(id)}
        data-filename=${filename ?? nothing}
        @change=${handleChange}
      />
      <b aria-live="polite">${filename ?? prompt}</b>
      ${renderDescription(id, hint)}
    </label>
  `;
}
