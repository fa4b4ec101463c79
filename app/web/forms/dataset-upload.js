// Uploads a data set, and waits for a worker to read it.

import { showError } from "../alerts.js";
import { postJob } from "../api.js";
import { getJobPath, pollJob } from "../polling.js";
import { html, nothing, render } from "../vendor/lit-html.js";
import { renderCheckbox } from "./controls.js";
import { renderDropZone } from "./drop-zone.js";

/**
 * Returns a stateful `element`, and `waitForUpload`, which settles as the upload in progress does.
 * @param {object} options
 * @param {AbortSignal} options.signal
 * @param {boolean} [options.reusesVersion] Whether a file that was uploaded before gives that version.
 * @param {() => void} [options.onStart]
 * @param {(job: Job) => void} options.onReady
 */
export function createDatasetUpload({ signal, reusesVersion = false, onStart, onReady }) {
  const element = Object.assign(document.createElement("div"), { className: "stack upload" });
  const spec = { sequences: false };
  /** @type {Promise<void> | undefined} */
  let pendingUpload;

  function showDropZone() {
    const dropZone = renderDropZone({
      id: "dataset-file",
      label: "Data set file",
      prompt: "Drop a data set here, or choose one",
      hint: "A zip or tar with a directory for each class, or an NPZ or HDF5 file",
      onFile: startUpload,
    });
    const sequencesCheckbox = renderCheckbox({
      id: "sequences",
      label: "The next upload holds sequences",
      hint: "The files in a directory are then the frames of one sequence, instead of a shape each.",
      value: spec.sequences,
      onChange: (sequences) => Object.assign(spec, { sequences }),
    });
    render([dropZone, sequencesCheckbox], element);
  }

  const showProgress = (text, progress = 0) =>
    render(
      html`<div class="drop" data-filled>
        <b role="status">${text}</b><progress aria-label="Progress" value=${progress || nothing}></progress>
      </div>`,
      element,
    );

  function startUpload(file) {
    onStart?.();
    pendingUpload = uploadFile(file).finally(() => {
      pendingUpload = undefined;
      showDropZone();
    });
    pendingUpload.catch(showError);
  }

  async function uploadFile(file) {
    showProgress(`Uploading ${file.name}`);
    // No `signal`: the upload continues after navigation, and the data set appears in the list.
    const submittedJob = await postJob(`datasets?reuse=${reusesVersion}`, spec, { file });
    const job = await pollJob(getJobPath(submittedJob), signal, ({ progress }) =>
      showProgress(`Reading ${file.name}`, progress),
    );
    if (job.status !== "succeeded") throw new Error(job.error ?? `the upload was ${job.status}`);
    spec.sequences = false;
    onReady(job);
  }

  showDropZone();
  return { element, waitForUpload: () => pendingUpload };
}
