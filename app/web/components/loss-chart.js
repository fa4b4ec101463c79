// An attack's loss by step.

import { formatCount, formatNumber } from "../formatting.js";
import { html } from "../vendor/lit-html.js";

const [LEFT, RIGHT, TOP, BOTTOM] = [50, 440, 10, 170];

/** @param {{steps: number[], loss: number[]}} history */
export function renderLossChart({ steps, loss }) {
  const [lastStep, maxLoss] = [Math.max(...steps), Math.max(...loss)];
  const points = steps.map((step, index) => [
    LEFT + ((RIGHT - LEFT) * step) / (lastStep || 1),
    BOTTOM - ((BOTTOM - TOP) * loss[index]) / (maxLoss || 1),
  ]);
  return html`
    <h2>Convergence</h2>
    <p class="note">The cross-entropy of the true class. A curve that still rises at its end calls for more steps.</p>
    <figure class="chart">
      <svg viewBox="0 0 460 195" role="img" aria-label="Loss by step">
        <path class="rule" fill="none" d="M${LEFT} ${TOP}V${BOTTOM}H${RIGHT}" />
        <text x=${LEFT - 8} y=${TOP + 4} text-anchor="end">${formatNumber(maxLoss)}</text>
        <text x=${LEFT - 8} y=${BOTTOM + 4} text-anchor="end">0</text>
        <text x=${(LEFT + RIGHT) / 2} y=${BOTTOM + 18}>step</text>
        <text x=${RIGHT} y=${BOTTOM + 18}>${formatCount(lastStep)}</text>
        <polyline class="series0" points=${points.join(" ")} />
      </svg>
    </figure>
  `;
}
