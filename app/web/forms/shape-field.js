// The shape of an attack or a prediction: a file or the example chair, with the settings of that file.

import { withErrorAlert } from "../alerts.js";
import { sendRequest } from "../api.js";
import { html } from "../vendor/lit-html.js";
import { fieldErrors } from "./field-errors.js";
import { getChosenFile, renderFileField, setChosenFile } from "./file-field.js";

/** @typedef {{filename: string, isExample: boolean, entries: Entries}} ShapeDraft */

export const EXAMPLE_PATH = "static/chair.ply";

/** @returns {ShapeDraft} */
export const createShapeDraft = () => ({ filename: "", isExample: false, entries: {} });

/** Chooses the example again, if the draft had it before a reload. */
export async function restoreShape(context, shape) {
  if (shape.isExample) setChosenFile(context, shape, await loadExample(context.signal));
}

export const getShapeFile = (context) =>
  getChosenFile(context, "there is no shape yet: drop a file, or use the example chair");

/**
 * @param {ViewContext} context
 * @param {ShapeDraft} shape
 * @param {string[]} formats
 * @param {() => void} onChange
 */
export function renderShapeField(context, shape, formats, onChange) {
  function selectFile(file, isExample = false) {
    // `entries` describe one file. They stay for a first file, and for one that is chosen again.
    const isSameFile = isExample === shape.isExample && [file.name, ""].includes(shape.filename);
    Object.assign(shape, { isExample, entries: isSameFile ? shape.entries : {} });
    setChosenFile(context, shape, file);
    fieldErrors.delete("file");
    onChange();
  }
  const selectExample = async () => selectFile(await loadExample(context.signal), true);
  return html`
    ${renderFileField(context, shape, {
      label: "Shape file",
      prompt: "Drop a mesh or a cloud here, or choose a file",
      hint: `${formats.join(", ")}; or a zip or tar of a sequence's frames`,
      onFile: selectFile,
    })}
    <p class="actions">
      <button type="button" @click=${withErrorAlert(selectExample)}>Use the example chair</button>
      <a href=${EXAMPLE_PATH} download>or download it</a>
    </p>
  `;
}

async function loadExample(signal) {
  const content = await (await sendRequest(EXAMPLE_PATH, { signal })).blob();
  // With a fixed time, a retry after a reload is the same submission.
  return new File([content], "chair.ply", { lastModified: 0 });
}
