// Classifies what an attack did to one model, from the predictions that the page shows beside the tag.

import { html } from "../vendor/lit-html.js";

const OUTCOMES = {
  wrongWhenClean: { tone: "inconclusive", sign: "?", text: "Wrong already" },
  wrongWhenDefended: { tone: "inconclusive", sign: "?", text: "Wrong by the defense alone" },
  correct: { tone: "pass", sign: "✓", text: "Not fooled" },
  fooled: { tone: "fail", sign: "✕", text: "Fooled" },
  offTarget: { tone: "fail", sign: "✕", text: "Wrong, but target missed" },
};

/**
 * Returns the outcome's `name`, style and text.
 * @param {ApiDocument} sample
 * @param {ApiDocument} evaluation
 */
export function getOutcome(sample, evaluation) {
  const name = classifyOutcome(sample, evaluation);
  return { name, ...OUTCOMES[name] };
}

export function renderOutcomeTag(sample, evaluation) {
  const { tone, text } = getOutcome(sample, evaluation);
  return html`<span class="status ${tone}">${text.toLowerCase()}</span>`;
}

/** @returns {keyof typeof OUTCOMES} */
function classifyOutcome(sample, evaluation) {
  const { label, target } = sample;
  const { clean, defended, adversarial } = evaluation;
  if ((defended ?? clean).label !== label)
    return clean.label === label ? "wrongWhenDefended" : "wrongWhenClean";
  if (adversarial?.label === label) return "correct";
  return target && adversarial?.label !== target ? "offTarget" : "fooled";
}
