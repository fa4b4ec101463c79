// A form's file. It outlives navigation, but not a reload, which keeps only `draft.filename`.

import { formatFileSize } from "../formatting.js";
import { renderDropZone } from "./drop-zone.js";
import { FieldError } from "./field-errors.js";

/** @type {Map<string, File>} By the form's path. */
const chosenFiles = new Map();

/**
 * @param {ViewContext} context
 * @param {{filename: string}} draft
 * @param {{label: string, prompt: string, hint: string, onFile: (file: File) => void}} options
 */
export function renderFileField({ path }, draft, { label, prompt, hint, onFile }) {
  const file = chosenFiles.get(path);
  return renderDropZone({
    id: "file",
    label,
    prompt: draft.filename ? `Choose ${draft.filename} again: a reload does not keep a file` : prompt,
    hint: file ? `${formatFileSize(file.size)} · drop or choose another` : hint,
    filename: file?.name,
    onFile,
  });
}

export function setChosenFile({ path }, draft, file) {
  chosenFiles.set(path, file);
  draft.filename = file.name;
}

/** Returns the form's file, or throws a `FieldError` with `message`. */
export function getChosenFile({ path }, message) {
  const file = chosenFiles.get(path);
  if (!file) throw new FieldError("file", message);
  return file;
}
