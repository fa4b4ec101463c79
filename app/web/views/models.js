// The list of models, one model's card, and the upload of one.

import { buildUrl, getJson, getServiceUrl } from "../api.js";
import { getReference, isClassifier } from "../catalog.js";
import { createJobView, renderDeleteButton, renderListLink } from "../components/job.js";
import { pollJobList, renderJobTable } from "../components/job-list.js";
import { renderDefinitionList, renderEmptyState, renderHeading, renderTable } from "../components/layout.js";
import { renderSnippet } from "../components/reproduction.js";
import { formatCount, formatPercent, formatQuantity } from "../formatting.js";
import { navigate, refreshView } from "../router.js";
import { buildHardeningSnippet } from "../snippets.js";
import { html, nothing } from "../vendor/lit-html.js";

const renderCardLink = (card) => html`<a href="#/models/${getReference(card)}">${getReference(card)}</a>`;

const describeUpload = ({ spec }) => `an upload of architecture ${spec.architecture.name}`;

function renderDeleteModelButton(card, onDeleted) {
  return card.id
    ? renderDeleteButton({ kind: "model", id: card.id }, getReference(card), onDeleted)
    : nothing;
}

function renderCardTable(cards) {
  const renderRow = (card) => html`
    <tr>
      <th scope="row">${renderCardLink(card)}<small>${card.description}</small></th>
      <td>
        ${isClassifier(card) ? formatQuantity(card.classes.length, "class", "classes") : "part of a method"}
      </td>
      <td>${card.accuracy == null ? nothing : `${formatPercent(card.accuracy)} correct`}</td>
      <td><div class="actions">${renderDeleteModelButton(card, refreshView)}</div></td>
    </tr>
  `;
  return renderTable(["Name", "Classes", "Accuracy", "Actions"], cards.map(renderRow), "list");
}

/** @param {ViewContext} context */
export const showModels = (context) =>
  pollJobList("models/uploads", context, async (jobs, footer) => {
    const cards = await getJson("models", context.signal);
    const uploadedCards = cards.filter((card) => card.id);
    const zooCards = cards
      .filter((card) => !card.id)
      .sort((first, second) => Number(isClassifier(second)) - Number(isClassifier(first)));
    const unfinishedJobs = jobs.filter((job) => job.status !== "succeeded");
    const uploads = html`<h3>Uploads that are not ready</h3>
      ${renderJobTable(unfinishedJobs, describeUpload)}`;
    const emptyMessage = html`None yet. Upload one here, or with <code>pointproof models add</code>.`;
    const actions = html`<a class="button primary" href="#/models/uploads/new">Upload a model</a>`;
    context.show(
      "Models",
      html`
        ${renderHeading({ title: "Models", actions })}
        <h3>Your own</h3>
        ${uploadedCards.length ? renderCardTable(uploadedCards) : renderEmptyState(emptyMessage)}
        ${unfinishedJobs.length ? uploads : nothing} ${footer}
        <h3>The zoo</h3>
        ${renderCardTable(zooCards)}
      `,
    );
  });

export const showModelUpload = createJobView(
  "model",
  describeUpload,
  ({ result }) => html`<p>It is ready, as ${renderCardLink(result)}.</p>`,
);

/** @param {ViewContext} context */
export async function showModel({ params, signal, show }) {
  const card = await getJson(`models/${params.reference}`, signal);
  const model = getReference(card);
  const jobLinks = html`
    <p class="actions">
      <a class="button primary" href=${buildUrl("#/", { model })}>Attack this model</a>
      <a class="button" href=${buildUrl("#/audits/new", { model })}>Audit it</a>
      <a class="button" href=${buildUrl("#/predictions/new", { model })}>Classify a shape</a>
    </p>
  `;
  const actions = renderDeleteModelButton(card, () => navigate("#/models"));
  show(
    model,
    html`
      ${renderHeading({
        breadcrumbs: renderListLink("model"),
        title: model,
        subtitle: card.description,
        actions,
      })}
      ${isClassifier(card) ? jobLinks : nothing}
      <h2>Card</h2>
      ${renderDefinitionList({
        Architecture: card.architecture.name,
        Accuracy:
          card.accuracy == null
            ? card.measured
            : html`${formatPercent(card.accuracy)}<small>${card.measured}</small>`,
        Classes: card.classes.join(", "),
        Points:
          formatCount(card.points) +
          (card.point_range ? `; takes ${card.point_range.map(formatCount).join(" to ")} unchanged` : ""),
        "Sampling of meshes": card.sampling,
        Up: card.up ? `${card.up} in the network, ${card.file_up} in files` : "as in the file",
        Normalization: card.normalization,
        Channels: card.channels.join(", "),
        Sequences: card.frames
          ? `takes ${card.frames} frames at once`
          : `frames are combined by ${card.aggregation}`,
        Data: card.data,
        Recipe: card.recipe,
        Terms: card.terms,
        "SHA-256": html`<code>${card.weights_sha256}</code>`,
      })}
      ${isClassifier(card) ? renderHardeningSection(card) : nothing}
    `,
  );
}

function renderHardeningSection(card) {
  return html`
    <h2>Harden it</h2>
    <p>
      Hardening fine-tunes a copy of this model on your machine, and audits both. Replace <code>train.zip</code> with a
      labeled data set. The second command uploads the copy.
    </p>
    ${renderSnippet("commands", buildHardeningSnippet(getReference(card), `${card.name}-hardened`, getServiceUrl()))}
  `;
}
