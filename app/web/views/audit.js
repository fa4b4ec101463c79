// One audit: its progress, and its partial or final results.

import { buildUrl, getJson } from "../api.js";
import { loadSpecs } from "../catalog.js";
import { renderDownloadLink } from "../components/downloads.js";
import { renderHeatMaps, renderSectionTabs, selectSection } from "../components/heat-maps.js";
import { showJob } from "../components/job.js";
import { loadReport } from "../components/report.js";
import { renderReproductionSection } from "../components/reproduction.js";
import { renderSettings } from "../components/settings.js";
import { formatTimestamp } from "../formatting.js";
import { isActive, pollJob } from "../polling.js";
import { replaceQuery } from "../router.js";
import { html, nothing } from "../vendor/lit-html.js";

const PAPER_EXPORT_NAMES = ["tables.tex", "tables.md", "figures.svg", "figures.pdf"];
const MIN_PREVIEW_INTERVAL_MS = 2000;
const PREVIEW_BACKOFF_FACTOR = 10;

/** @param {Job} job */
export function describeAudit({ spec }) {
  const listNames = (methods) => new Set(methods.map(({ name }) => name));
  const subjects = [
    spec.suite && `suite ${spec.suite.name ?? spec.suite}`,
    ...listNames(spec.attacks),
    (spec.clouds_from || spec.adversarial) && "existing clouds",
    spec.corruptions?.length && "corruptions",
    spec.certify?.length && "certificates",
  ];
  const subject = subjects.filter(Boolean).join(", ") || "the default suite";
  return spec.models.length ? `${subject} against ${spec.models.join(", ")}` : subject;
}

/**
 * Returns the value and the text of an audit in a select field.
 * @param {Job} job
 */
export const buildAuditOption = (job) => [
  job.id,
  `${job.spec.dataset ?? "earlier clouds"}: ${describeAudit(job)} (${formatTimestamp(job.created_at)})`,
];

/** Resolves to the report's `verdict` and other `sections`, and the heat maps' `gridSections`. */
export async function loadAuditResults(auditId, signal) {
  const [report, gridSections] = await Promise.all([
    loadReport(auditId, signal),
    getJson(`audits/${auditId}/grids`, signal),
  ]);
  return { ...report, gridSections };
}

/** @param {ViewContext} context */
export async function showAudit(context) {
  const { params, query, signal } = context;
  const specs = await loadSpecs(signal);
  let sectionId = query.section;
  let job;
  let results;
  let lastPreview = { progress: 0, nextLoadTime: 0 };

  function setSection(id) {
    sectionId = id;
    replaceQuery({ section: id });
    renderView();
  }

  function renderRates() {
    const section = selectSection(results.gridSections, sectionId);
    return html`
      <section id="cells">
        <h2>Rates</h2>
        ${renderSectionTabs(results.gridSections, section, setSection)} ${renderHeatMaps(job.id, section)}
      </section>
    `;
  }

  function renderView() {
    const content = [
      results && [
        job.status === "succeeded" ? results.verdict : renderIncompleteNotice(job),
        renderAuditFiles(job),
        results.gridSections.length ? renderRates() : nothing,
        results.sections,
      ],
      renderSettings(job),
      isActive(job) ? nothing : renderReproductionSection(job, specs, "report.html"),
    ];
    showJob(context, job, describeAudit(job), content);
  }

  // The API computes a partial result from every sample, so the interval grows with the response time.
  async function loadPartialResults() {
    const startTime = performance.now();
    if (job.progress === lastPreview.progress || startTime < lastPreview.nextLoadTime) return;
    lastPreview = { progress: job.progress, nextLoadTime: Infinity };
    try {
      const partialResults = await loadAuditResults(job.id, signal);
      if (isActive(job)) results = partialResults;
    } catch {
      lastPreview.progress = 0; // retry; `pollJob` reports persistent errors
    }
    lastPreview.nextLoadTime =
      performance.now() +
      Math.max(MIN_PREVIEW_INTERVAL_MS, PREVIEW_BACKOFF_FACTOR * (performance.now() - startTime));
  }

  job = await pollJob(`audits/${params.id}`, signal, (updatedJob) => {
    job = updatedJob;
    renderView();
    loadPartialResults();
  });
  results = await loadAuditResults(job.id, signal);
  renderView();
}

/** @param {Job} job */
function renderIncompleteNotice(job) {
  if (isActive(job)) return html`<p class="note">The figures cover only what has been scored so far.</p>`;
  return html`
    <div id="verdict" class="banner inconclusive">
      <h2><span class="sign" aria-hidden="true">!</span>Incomplete</h2>
      <p class="lead">This audit ${job.status === "failed" ? "failed" : "was canceled"}, so there is no verdict.</p>
      <p>Any figures below cover only what was scored until then. Resume runs the rest.</p>
    </div>
  `;
}

/** @param {Job} job */
function renderAuditFiles({ id, status, result }) {
  const renderLinks = (names) => names.map((name) => renderDownloadLink(`audits/${id}`, name));
  const cells = result?.cells ?? [];
  const names = [
    "report.html",
    "results.csv",
    ...(cells.length ? ["adversarial.npz"] : []),
    ...(cells.some((cell) => cell.resampled_asr != null) ? ["meshes.zip"] : []),
  ];
  const renderFinalLinks = () => html`
    ${renderLinks([...PAPER_EXPORT_NAMES, "junit.xml"])}
    <a href=${buildUrl("#/audits/compare", { first: id })}>Compare with another audit</a>
  `;
  return html`<p class="actions files">${renderLinks(names)}${status === "succeeded" ? renderFinalLinks() : nothing}</p>`;
}
