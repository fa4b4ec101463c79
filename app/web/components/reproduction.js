// Commands to copy, such as those that reproduce a job.

import { withErrorAlert } from "../alerts.js";
import { getServiceUrl } from "../api.js";
import { getApiKey } from "../api-key.js";
import { getElement } from "../dom.js";
import { EXAMPLE_PATH } from "../forms/shape-field.js";
import { buildCurlSnippet, buildPythonSnippet, minimizeSpec } from "../snippets.js";
import { html } from "../vendor/lit-html.js";

const CONFIRMATION_MS = 1500;

/**
 * @param {Job} job
 * @param {ApiDocument} specs
 * @param {string} [downloadName] The file that the commands save. Without one, they print the result.
 */
export function renderReproductionSection(job, specs, downloadName) {
  const isExample = job.result?.provenance.input_sha256 === specs.example_sha256;
  const request = {
    kind: job.kind,
    filename: job.filename,
    examplePath: isExample ? EXAMPLE_PATH : null,
    spec: minimizeSpec(job, specs),
    downloadName,
    url: getServiceUrl(),
    needsKey: Boolean(getApiKey()),
  };
  return html`
    <h2>Repeat it</h2>
    ${renderSnippet("curl", buildCurlSnippet(request))} ${renderSnippet("Python", buildPythonSnippet(request))}
  `;
}

export function renderSnippet(title, text) {
  async function copySnippet({ currentTarget: button }) {
    if (!navigator.clipboard) {
      getSelection()?.selectAllChildren(getElement("pre", button.closest("figure")));
      throw new Error("a page may use the clipboard only over HTTPS: the text is selected, for you to copy");
    }
    await navigator.clipboard.writeText(text);
    button.textContent = "Copied";
    setTimeout(() => {
      button.textContent = "Copy";
    }, CONFIRMATION_MS);
  }
  return html`
    <figure class="snippet">
      <figcaption>
        ${title}
        <button aria-label="Copy the ${title}" aria-live="polite" @click=${withErrorAlert(copySnippet)}>Copy</button>
      </figcaption>
      <pre><code>${text}</code></pre>
    </figure>
  `;
}
