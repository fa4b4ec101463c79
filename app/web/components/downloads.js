// Links to a job's files.

import { withErrorAlert } from "../alerts.js";
import { postJob, sendRequest } from "../api.js";
import { getApiKey } from "../api-key.js";
import { navigate } from "../router.js";
import { html, nothing } from "../vendor/lit-html.js";
import { getJobLink } from "./job.js";

const OBJECT_URL_LIFETIME_MS = 60_000;

/** A link cannot send an `Authorization` header, so with an API key the file is fetched as a blob. */
export function renderDownloadLink(basePath, name) {
  const path = `${basePath}/${name}`;
  async function saveFile() {
    const href = URL.createObjectURL(await (await sendRequest(path)).blob());
    Object.assign(document.createElement("a"), { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), OBJECT_URL_LIFETIME_MS);
  }
  const onClick = getApiKey() ? withErrorAlert(saveFile) : nothing;
  return html`<a class="button" href=${path} download=${name} @click=${onClick}>${name}</a>`;
}

/** Returns the formats in which a scene's shapes can be downloaded, the default first. */
export function listSceneFormats({ sample, adversarial_mesh }) {
  if (sample.input.frames) return ["npz", "zip"];
  return adversarial_mesh ? ["ply", "stl", "obj", "glb"] : ["ply", "npy", "xyz"];
}

/**
 * Links to a sample's files, and a button that classifies the changed one with `model`, as a new upload.
 * @param {Job} job
 */
export function renderSampleDownloads(job, basePath, scene, model) {
  const formats = listSceneFormats(scene);
  const filename = `adversarial.${formats[0]}`;

  async function checkFile() {
    const file = new File([await (await sendRequest(`${basePath}/${filename}`)).blob()], filename, {
      lastModified: 0,
    });
    const spec = { model, defenses: job.spec.defenses, seed: job.spec.seed, up: scene.sample.input.up };
    navigate(getJobLink(await postJob("predictions", spec, { file })));
  }

  const renderFormatLinks = (name) =>
    formats.map((format) => renderDownloadLink(basePath, `${name}.${format}`));
  return html`
    <h2>Download</h2>
    <p>The files are in the upload's own frame and units.</p>
    <p class="actions">${renderFormatLinks("adversarial")}</p>
    <p class="actions">${renderFormatLinks("clean")}${renderDownloadLink(basePath, "preview.png")}</p>
    <p class="actions">
      <button @click=${withErrorAlert(checkFile)}>Check the downloaded file</button>
      <span class="note">Uploads ${filename} as a new prediction.</span>
    </p>
  `;
}
