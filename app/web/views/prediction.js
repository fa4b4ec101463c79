// One prediction job.

import { loadSpecs } from "../catalog.js";
import { createJobView } from "../components/job.js";
import { renderTopClasses } from "../components/predictions.js";
import { renderReproductionSection } from "../components/reproduction.js";
import { renderSettings } from "../components/settings.js";
import { describeInput, formatDefendedModel } from "../formatting.js";
import { html } from "../vendor/lit-html.js";

/** @param {Job} job */
export const describePrediction = ({ spec }) => `classified by ${spec.model}`;

export const showPrediction = createJobView("prediction", describePrediction, async (job, { signal }) => {
  const { spec, result } = job;
  const renderFigure = (prediction) => html`
    <figure>
      <figcaption>${formatDefendedModel(spec.model, prediction.defense)}</figcaption>
      ${renderTopClasses(prediction)}
    </figure>
  `;
  return html`
    <div class="pair">${[result.undefended, ...result.defenses].map(renderFigure)}</div>
    <p class="note">The model was given ${describeInput(result.input)}. It knows only its own classes.</p>
    ${renderSettings(job)} ${renderReproductionSection(job, await loadSpecs(signal))}
  `;
});
