// The list of data sets, and one data set.

import { buildUrl } from "../api.js";
import { getReference, loadDatasetResult } from "../catalog.js";
import { createJobView, getJobLink } from "../components/job.js";
import { pollJobList, renderJobTable } from "../components/job-list.js";
import { renderBar, renderDefinitionList, renderHeading, renderTable } from "../components/layout.js";
import { formatCount, formatQuantity, renderMessage } from "../formatting.js";
import { createDatasetUpload } from "../forms/dataset-upload.js";
import { navigate } from "../router.js";
import { html, nothing } from "../vendor/lit-html.js";

const MAX_UNREADABLE_SHOWN = 100;

const describeDataset = ({ filename }) => `from ${filename}`;

function describeContents({ result }) {
  const classes = formatQuantity(Object.keys(result.classes).length, "class", "classes");
  return `${formatQuantity(result.shapes, "shape")} in ${classes}`;
}

/** @param {ViewContext} context */
export function showDatasets(context) {
  const upload = createDatasetUpload({ signal: context.signal, onReady: (job) => navigate(getJobLink(job)) });
  return pollJobList("datasets", context, async (listedJobs, footer) => {
    const jobs = await Promise.all(listedJobs.map((job) => loadDatasetResult(job, context.signal)));
    context.show(
      "Data sets",
      html`
        ${renderHeading({
          title: "Data sets",
          subtitle: "Labeled shapes for audits. A name that is used again gets a new version.",
        })}
        ${upload.element} ${jobs.length ? renderJobTable(jobs, describeDataset, describeContents) : nothing}
        ${footer}
      `,
    );
  });
}

export const showDataset = createJobView("dataset", describeDataset, (job) => {
  const { classes, splits, unreadable } = job.result;
  const maxShapeCount = Math.max(...Object.values(classes));
  const rows = Object.entries(classes).map(
    ([label, shapeCount]) => html`
      <tr>
        <th scope="row">${label}</th>
        <td>${formatCount(shapeCount)}</td>
        <td class="drawn">${renderBar(shapeCount / maxShapeCount)}</td>
      </tr>
    `,
  );
  const auditLink = buildUrl("#/audits/new", { dataset: getReference(job.result) });
  return html`
    ${renderDefinitionList({
      "Name in a job": html`<code>${getReference(job.result)}</code>`,
      Contents: describeContents(job),
      Splits: Object.entries(splits)
        .map(([split, shapeCount]) => `${formatCount(shapeCount)} ${split}`)
        .join(", "),
    })}
    <p class="actions"><a class="button primary" href=${auditLink}>Audit this data set</a></p>
    <h2>Classes</h2>
    ${renderTable(["Class", "Shapes", ""], rows)}
    ${unreadable.length ? renderUnreadableShapes(unreadable) : nothing}
  `;
});

function renderUnreadableShapes(shapes) {
  const omittedCount = shapes.length - MAX_UNREADABLE_SHOWN;
  const renderLine = ({ name, cause }) =>
    html`<p class="warning"><b>${name}</b>: ${renderMessage(cause)}</p>`;
  return html`
    <h2>Shapes that could not be read</h2>
    ${shapes.slice(0, MAX_UNREADABLE_SHOWN).map(renderLine)}
    ${omittedCount > 0 ? html`<p class="note">The API lists ${formatCount(omittedCount)} more.</p>` : nothing}
  `;
}
