// One shape before and after an attack or a corruption, for a single attack and for an audit's sample alike.

import {
  describeInput,
  formatCount,
  formatDefendedModel,
  formatInterval,
  formatNumber,
  formatQuantity,
} from "../formatting.js";
import { html, nothing } from "../vendor/lit-html.js";
import "../viewer/shape-pair.js";
import { renderSampleDownloads } from "./downloads.js";
import { renderTable } from "./layout.js";
import { renderLossChart } from "./loss-chart.js";
import { getOutcome, renderOutcomeTag } from "./outcome.js";
import { renderPrediction, renderTopClasses } from "./predictions.js";

const DISTANCES = {
  max_shift: ["Largest shift", "The farthest that one point moved"],
  l2: ["L2", "The norm of all shifts"],
  chamfer: ["Chamfer", "The mean distance to the other cloud"],
  hausdorff: ["Hausdorff", "The largest distance to the other cloud"],
  surface: ["To surface", "The farthest that a point lies from the mesh"],
  curvature: ["Curvature", "The RMS change of local curvature, from 0 to 1"],
  smoothness: ["Smoothness", "The farthest that a point's neighbors lie from its tangent plane, on average"],
  flicker: ["Flicker", "The mean change of a point's shift between frames"],
};

export function findEvaluation(sample, model, defense) {
  return sample.evaluations.find(
    (evaluation) => evaluation.model === model && evaluation.defense === (defense ?? null),
  );
}

/**
 * @param {object} options
 * @param {Job} options.job
 * @param {string} options.basePath The URL prefix of the sample's files.
 * @param {ApiDocument} options.scene
 * @param {ApiDocument} options.evaluation The one that the verdict and the captions describe.
 * @param {string[]} [options.notes]
 * @param {boolean} [options.isCorruption]
 */
export function renderSample({ job, basePath, scene, evaluation, notes = [], isCorruption = false }) {
  const { sample } = scene;
  const predictions = { clean: evaluation.defended ?? evaluation.clean, adversarial: evaluation.adversarial };
  const titles = { clean: "Clean", adversarial: isCorruption ? "Corrupted" : "Adversarial" };
  const captions = {
    clean: renderTopClasses(predictions.clean),
    adversarial: renderTopClasses(predictions.adversarial),
  };
  return html`
    ${renderVerdict(sample, evaluation, [...listFindings(sample, evaluation), ...notes], isCorruption)}
    <shape-pair .content=${{ basePath, scene, titles, captions, predictions }}></shape-pair>
    ${sample.evaluations.length > 1 ? renderEvaluations(sample, titles.adversarial) : nothing}
    <div class="pair">
      ${sample.distances ? html`<section>${renderDistances(sample)}</section>` : nothing}
      <section>${renderSampleDownloads(job, basePath, scene, evaluation.model)}</section>
      ${sample.history ? html`<section>${renderLossChart(sample.history)}</section>` : nothing}
    </div>
  `;
}

function renderVerdict(sample, evaluation, notes, isCorruption) {
  const { label, target } = sample;
  const { model, defense, clean, defended, adversarial } = evaluation;
  const { name, tone, sign, text } = getOutcome(sample, evaluation);
  const subject = formatDefendedModel(model, defense);
  const misclassification = html`${subject} now takes this <b>${label}</b> for <b>${adversarial?.label ?? "no class"}</b>.`;
  const summaries = {
    wrongWhenClean: html`${model} takes the clean <b>${label}</b> for <b>${clean.label}</b>, so this shows nothing.`,
    wrongWhenDefended: html`${subject} takes even the clean <b>${label}</b> for <b>${defended?.label}</b>.
      Without the defense it is correct.`,
    correct: html`${subject} still says <b>${label}</b>. ${isCorruption ? "" : "A stronger attack may yet fool it."}`,
    fooled: misclassification,
    offTarget: misclassification,
  };
  return html`
    <div class="banner verdict ${tone}" role="status">
      <h2><span class="sign" aria-hidden="true">${sign}</span>${text}</h2>
      <div>
        <p>${summaries[name]} ${target ? html`The target was <b>${target}</b>.` : nothing}</p>
        ${notes.map((note) => html`<small>${note}</small>`)}
      </div>
    </div>
  `;
}

/** Returns a sentence for each result that only some attacks report. */
function listFindings({ angles, queries, target }, evaluation) {
  const { resampled, augmented, downloaded } = evaluation;
  const describeRate = ({ count, of, interval }) =>
    `${formatCount(count)} of ${formatCount(of)} fresh samples of the mesh ` +
    `${target ? "gave the target" : "were misclassified"} (${formatInterval(interval)})`;
  const angleTexts = Object.entries(angles ?? {}).map(
    ([name, degrees]) => `${name} ${formatNumber(degrees)}°`,
  );
  return [
    resampled && `${describeRate(resampled)}.`,
    augmented && `Under the attack's heading and noise, ${describeRate(augmented)}.`,
    angles &&
      `${"azimuth" in angles ? "The sensor's direction" : "The rotation vector"}, with z up: ${angleTexts.join(", ")}.`,
    queries != null && `The attack made ${formatQuantity(queries, "query", "queries")} of the model.`,
    downloaded && `The downloaded file is classified as ${downloaded.label}.`,
  ].filter(Boolean);
}

function renderEvaluations(sample, adversarialTitle) {
  const hasDefenses = sample.evaluations.some(({ defense }) => defense);
  function renderRow(evaluation) {
    const { model, defense, clean, defended, adversarial } = evaluation;
    return html`
      <tr>
        <th scope="row">
          ${formatDefendedModel(model, defense)}
          ${model === sample.source ? nothing : html`<small>by transfer</small>`}
        </th>
        <td>${renderPrediction(clean)}</td>
        ${hasDefenses ? html`<td>${defended ? renderPrediction(defended) : nothing}</td>` : nothing}
        <td>${renderPrediction(adversarial)}</td>
        <td>${renderOutcomeTag(sample, evaluation)}</td>
      </tr>
    `;
  }
  const headings = [
    "Scored by",
    "Clean",
    ...(hasDefenses ? ["Clean, defended"] : []),
    adversarialTitle,
    "Result",
  ];
  return html`<h2>Models and defenses</h2>
    ${renderTable(headings, sample.evaluations.map(renderRow))}`;
}

function renderDistances(sample) {
  const availableMetrics = Object.entries(DISTANCES).filter(([name]) => sample.distances[name] != null);
  const rows = availableMetrics.map(
    ([name, [title, description]]) => html`
      <tr>
        <th scope="row">${title}<small>${description}</small></th>
        <td>${formatNumber(sample.distances[name])}</td>
        <td>${formatNumber(sample.input_distances[name])}</td>
      </tr>
    `,
  );
  return html`
    <h2>Distances</h2>
    ${renderTable(["Distance", "Unit sphere", "File's units"], rows)}
    <p class="note">The model was given ${describeInput(sample.input)}.</p>
  `;
}
