// The lists of attacks, audits and predictions.

import { JOB_KIND_NAMES } from "../components/job.js";
import { pollJobList, renderJobTable } from "../components/job-list.js";
import { renderEmptyState, renderHeading } from "../components/layout.js";
import { renderOutcomeTag } from "../components/outcome.js";
import { renderPrediction } from "../components/predictions.js";
import { html, nothing } from "../vendor/lit-html.js";
import { describeAttack } from "./attack.js";
import { describeAudit } from "./audit.js";
import { describePrediction } from "./prediction.js";

const LISTS = {
  attack: {
    describeJob: describeAttack,
    renderOutcome: renderAttackOutcome,
    emptyMessage: html`No attacks yet. <a href="#/">Attack a shape</a>.`,
  },
  audit: {
    describeJob: describeAudit,
    renderOutcome: ({ verdict }) =>
      html`<span class="status ${verdict}">${verdict ?? "finished, no verdict"}</span>`,
    emptyMessage: html`No audits yet. <a href="#/audits/new">Audit a data set</a>.`,
  },
  prediction: {
    describeJob: describePrediction,
    renderOutcome: ({ result }) => renderPrediction(result),
    emptyMessage: html`No predictions yet. <a href="#/predictions/new">Classify a shape</a>.`,
  },
};

/** @param {Job} job */
function renderAttackOutcome({ spec, result }) {
  // An adaptive attack has exactly one defense.
  const evaluation = spec.attack.adaptive
    ? result.evaluations.find(({ model }) => model === spec.model)
    : result;
  const { clean, defended, adversarial } = evaluation;
  return html`${renderOutcomeTag(result, evaluation)} ${(defended ?? clean).label} → ${adversarial.label}`;
}

/** @param {keyof typeof LISTS} kind */
export const createJobListView = (kind) => (context) => {
  const { describeJob, renderOutcome, emptyMessage } = LISTS[kind];
  const renderTab = (tabKind) =>
    html`<a href="#/${tabKind}s" aria-current=${tabKind === kind}>${JOB_KIND_NAMES[tabKind].plural}</a>`;
  const actions =
    kind === "audit" ? html`<a class="button" href="#/audits/compare">Compare two audits</a>` : nothing;
  return pollJobList(`${kind}s`, context, (jobs, footer) =>
    context.show(
      JOB_KIND_NAMES[kind].plural,
      html`
        ${renderHeading({ title: "Jobs", actions })}
        <nav class="tabs" aria-label="Kinds of job">${Object.keys(LISTS).map(renderTab)}</nav>
        ${jobs.length ? renderJobTable(jobs, describeJob, renderOutcome) : renderEmptyState(emptyMessage)} ${footer}
      `,
    ),
  );
};
