// Components for every kind of job: its title, status and actions.

import { withErrorAlert } from "../alerts.js";
import { sendRequest } from "../api.js";
import { getReference } from "../catalog.js";
import { showDialog } from "../dialog.js";
import { formatDuration, renderMessage, renderTimestamp } from "../formatting.js";
import { getJobPath, isActive, pollJob } from "../polling.js";
import { navigate, refreshView } from "../router.js";
import { html, nothing } from "../vendor/lit-html.js";
import { renderHeading, renderWarnings } from "./layout.js";
import { renderSettings } from "./settings.js";

const OWN_JOB_PATTERN = /your (\w+) ([0-9a-f-]{36})/;

export const JOB_KIND_NAMES = {
  attack: { singular: "attack", plural: "Attacks" },
  audit: { singular: "audit", plural: "Audits" },
  prediction: { singular: "prediction", plural: "Predictions" },
  dataset: { singular: "data set", plural: "Data sets" },
  model: { singular: "model", plural: "Models" },
};

/** @param {Pick<Job, "kind" | "id">} job */
export const getJobLink = (job) =>
  job.kind === "model" ? `#/models/uploads/${job.id}` : `#/${getJobPath(job)}`;

/** @param {Job} job */
export function getJobTitle({ kind, spec, filename, result }) {
  if (kind === "audit") return spec.dataset ? `Audit on ${spec.dataset}` : "Audit of earlier clouds";
  return spec.name ? getReference({ name: spec.name, version: result?.version }) : filename;
}

export const renderListLink = (kind) => html`<a href="#/${kind}s">${JOB_KIND_NAMES[kind].plural}</a>`;

export function renderDeleteButton(job, title, onDeleted) {
  async function deleteJob() {
    const isConfirmed = await showDialog({
      title: `Delete this ${JOB_KIND_NAMES[job.kind].singular}?`,
      content: html`<p><b>${title}</b> will be deleted with its data. This cannot be undone.</p>`,
      confirmLabel: "Delete",
      isDestructive: true,
    });
    if (!isConfirmed) return;
    await sendRequest(getJobPath(job), { method: "DELETE" });
    onDeleted();
  }
  return html`<button aria-label="Delete ${title}" @click=${withErrorAlert(deleteJob)}>Delete</button>`;
}

export function renderJobActions(job, onDeleted) {
  const title = getJobTitle(job);
  // One button for both, so that it keeps the focus as the job changes state.
  const verb = isActive(job) ? "Cancel" : "Resume";
  async function toggleJob() {
    await sendRequest(`${getJobPath(job)}/${verb.toLowerCase()}`, { method: "POST" });
    refreshView();
  }
  const toggleButton = html`<button aria-label="${verb} ${title}" @click=${withErrorAlert(toggleJob)}>
    ${verb}
  </button>`;
  return [job.status === "succeeded" ? nothing : toggleButton, renderDeleteButton(job, title, onDeleted)];
}

/**
 * Shows a job with `content` under its status.
 * @param {ViewContext} context
 * @param {Job} job
 * @param {string} description A summary of the job's spec.
 * @param {Content} content
 */
export function showJob(context, job, description, content) {
  const heading = renderHeading({
    breadcrumbs: html`${renderListLink(job.kind)} · ${renderTimestamp(job.created_at)}`,
    title: getJobTitle(job),
    subtitle: description,
    actions: renderJobActions(job, () => navigate(`#/${job.kind}s`)),
  });
  // An audit's warnings are a section of its report.
  const warnings = job.kind === "audit" ? nothing : renderWarnings(job.warnings);
  context.show(getJobTitle(job), html`${heading}${renderJobStatus(job)}${warnings}${content}`);
}

/**
 * Returns a view that shows progress until the job succeeds, and then its result.
 * @param {JobKind} kind
 * @param {(job: Job) => string} describeJob
 * @param {(job: Job, context: ViewContext) => Content} renderResult
 * @returns {(context: ViewContext) => Promise<void>}
 */
export const createJobView = (kind, describeJob, renderResult) => async (context) => {
  const show = (job, content) => showJob(context, job, describeJob(job), content);
  const job = await pollJob(`${kind}s/${context.params.id}`, context.signal, show);
  show(job, job.status === "succeeded" ? await renderResult(job, context) : renderSettings(job));
};

/** @param {Job} job */
function renderJobStatus(job) {
  if (job.status === "succeeded") return nothing;
  if (job.status === "failed") {
    return html`<p class="problem" role="alert"><b>Failed:</b> ${renderMessage(job.error)}</p>`;
  }
  const statusText = { queued: "Queued", running: "Running", canceled: "Canceled" }[job.status];
  const remainingText = job.seconds_left == null ? "" : ` · about ${formatDuration(job.seconds_left)} left`;
  return html`
    <div class="progress ${job.status}">
      <b role="status">${job.waiting_for ? renderWaitingCause(job.waiting_for) : statusText}</b>
      <span class="muted">${Math.floor(job.progress * 100)}%${remainingText}</span>
      <progress aria-label="Progress" value=${job.progress}></progress>
    </div>
  `;
}

/** Renders a job's `waiting_for`, with a link in place of the id of the job that it names. */
export function renderWaitingCause(text) {
  const [before, kind, id, after] = text.split(OWN_JOB_PATTERN);
  if (!id) return `Waiting for ${text}`;
  return html`Waiting for ${before}<a href=${getJobLink({ kind, id })}>your ${JOB_KIND_NAMES[kind].singular}</a>${after}`;
}
