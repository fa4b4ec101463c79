// A page of jobs, polled while any of them is queued or running.

import { buildUrl, getJson } from "../api.js";
import { formatFileSize, renderTimestamp } from "../formatting.js";
import { isActive, retryUntilReachable, sleep } from "../polling.js";
import { refreshView } from "../router.js";
import { html, nothing, repeat } from "../vendor/lit-html.js";
import { getJobLink, getJobTitle, renderJobActions, renderWaitingCause } from "./job.js";
import { renderPagination, renderTable } from "./layout.js";

const PAGE_SIZE = 25;
const POLL_INTERVAL_MS = 1000;

/**
 * Calls `onPage` with the page of `path` at the URL's `cursor`, until none of its jobs is active.
 * @param {string} path
 * @param {ViewContext} context
 * @param {(jobs: Job[], footer: Content) => unknown} onPage `footer` has the page links and the storage usage.
 */
export async function pollJobList(path, context, onPage) {
  const { query, signal } = context;
  const loadPage = () => getJson(buildUrl(path, { limit: PAGE_SIZE, cursor: query.cursor }), signal);
  const [firstPage, usage] = await Promise.all([loadPage(), getJson("usage", signal)]);
  for (let page = firstPage; ; page = await retryUntilReachable(loadPage)) {
    await onPage(page.items, [renderListPagination(context, page), renderUsage(usage)]);
    if (!page.items.some(isActive)) return;
    await sleep(POLL_INTERVAL_MS);
  }
}

/** `describeJob(job)` gives the subtitle. `renderOutcome(job)` replaces the status of a succeeded job. */
export function renderJobTable(jobs, describeJob, renderOutcome) {
  const renderRow = (job) => html`
    <tr>
      <th scope="row">
        <a href=${getJobLink(job)}>${getJobTitle(job)}</a><small>${describeJob(job)}</small>
      </th>
      <td>${job.status === "succeeded" ? renderOutcome(job) : renderStatusTag(job)}</td>
      <td class="muted">${renderTimestamp(job.created_at)}</td>
      <td><div class="actions">${renderJobActions(job, refreshView)}</div></td>
    </tr>
  `;
  return renderTable(
    ["Name", "Result", "Posted", "Actions"],
    repeat(jobs, (job) => job.id, renderRow),
    "list",
  );
}

function renderListPagination({ path, query }, { next }) {
  return renderPagination(
    ["Newest", query.cursor && `#${path}`],
    ["Older", next && buildUrl(`#${path}`, { cursor: next })],
  );
}

function renderUsage({ stored_bytes, quota_bytes }) {
  const quota = quota_bytes == null ? "" : ` of ${formatFileSize(quota_bytes)}`;
  return html`<p class="note usage">Your jobs, models and data sets store ${formatFileSize(stored_bytes)}${quota}.</p>`;
}

/** @param {Job} job */
function renderStatusTag({ status, progress, waiting_for }) {
  const progressText = status === "running" ? `, ${Math.floor(progress * 100)}%` : "";
  return html`<span class="status ${status}">${status}${progressText}</span>
    ${waiting_for ? html`<small>${renderWaitingCause(waiting_for)}</small>` : nothing}`;
}
