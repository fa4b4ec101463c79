// Renders a model's predictions and their certificates.

import { formatCount, formatPercent, formatQuantity } from "../formatting.js";
import { html, nothing } from "../vendor/lit-html.js";
import { renderBar } from "./layout.js";

// Rounded down, so that the text claims no more than the certificate.
const RADIUS_FORMAT = new Intl.NumberFormat("en", { maximumSignificantDigits: 3, roundingMode: "trunc" });

export function renderPrediction(prediction) {
  if (!prediction) return "no prediction";
  return html`${prediction.label} <span class="muted">${formatPercent(prediction.confidence)}</span>`;
}

export function renderTopClasses(prediction) {
  if (!prediction) return nothing;
  const { top, certificate } = prediction;
  const renderClass = ({ label, confidence }) =>
    html`<li><span>${label}</span>${renderBar(confidence)}<span>${formatPercent(confidence)}</span></li>`;
  return html`
    <ol class="top-classes" aria-label="Top classes">${(top.length ? top : [prediction]).map(renderClass)}</ol>
    ${certificate ? html`<p class="certificate">${describeCertificate(certificate)}</p>` : nothing}
  `;
}

function describeCertificate({ kind, abstained, radius, input_radius, votes, of, alpha }) {
  if (abstained) return "No certificate: no class has enough votes, so the model abstains.";
  const subject = `Certified by ${formatCount(votes)} of ${formatCount(of)} votes: with the vote applied, the label holds`;
  if (kind === "changed-points") {
    const [changedCount, movedCount] = [Math.floor(radius), Math.floor(radius / 2)];
    return `${subject} with up to ${formatQuantity(changedCount, "point")} added or dropped, or ${formatCount(movedCount)} moved.`;
  }
  const change =
    kind === "yaw"
      ? `rotations about the up axis of less than ${RADIUS_FORMAT.format(radius)}°`
      : `perturbations with an L2 norm below ${RADIUS_FORMAT.format(radius)} of the shape's radius, or ` +
        `${RADIUS_FORMAT.format(input_radius)} in the file's units`;
  return `${subject} for ${change} (wrong with probability at most ${alpha}).`;
}
