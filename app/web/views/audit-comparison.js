// Two finished audits side by side: their verdicts, their heat maps and the settings in which they differ.

import { buildUrl, getJson } from "../api.js";
import { loadSucceededJobs } from "../catalog.js";
import { renderHeatMaps, renderSectionTabs, selectSection } from "../components/heat-maps.js";
import { getJobLink, renderListLink } from "../components/job.js";
import { renderEmptyState, renderHeading, renderTable, renderWarnings } from "../components/layout.js";
import { describeSettings, renderLines } from "../components/settings.js";
import { getElement } from "../dom.js";
import { renderSelectField } from "../forms/controls.js";
import { navigate, replaceQuery } from "../router.js";
import { html, nothing } from "../vendor/lit-html.js";
import { buildAuditOption, loadAuditResults } from "./audit.js";

const TITLE = "Compare two audits";
const LABELS = { first: "First audit", second: "Second audit" };

async function loadAudit(auditId, signal) {
  const id = encodeURIComponent(auditId);
  const [job, { verdict, gridSections }] = await Promise.all([
    getJson(`audits/${id}`, signal),
    loadAuditResults(id, signal),
  ]);
  const banner = getElement(".banner", verdict);
  banner.classList.add(verdict.className);
  // The links lead to sections that only the audit's own view has. A clone has no listeners.
  for (const link of banner.querySelectorAll("a"))
    link.replaceWith(Object.assign(link.cloneNode(true), { href: getJobLink(job) }));
  return { job, banner, gridSections };
}

/** @param {ViewContext} context */
export async function showAuditComparison({ query, signal, show }) {
  const [recentJobs, ...audits] = await Promise.all([
    loadSucceededJobs("audit", signal),
    ...[query.first, query.second].filter(Boolean).map((id) => loadAudit(id, signal)),
  ]);
  const options = new Map(
    [...recentJobs, ...audits.map(({ job }) => job)].map((job) => [job.id, buildAuditOption(job)]),
  );

  const renderAuditField = ([id, label]) =>
    renderSelectField({
      id,
      label,
      options: [["", "choose an audit"], ...options.values()],
      value: query[id],
      onChange: (auditId) => navigate(buildUrl("#/audits/compare", { ...query, [id]: auditId || null })),
    });

  function setSection(section) {
    replaceQuery(Object.assign(query, { section }));
    renderView();
  }

  const renderView = () =>
    show(
      TITLE,
      html`
        ${renderHeading({ breadcrumbs: renderListLink("audit"), title: TITLE })}
        <div class="pair">${Object.entries(LABELS).map(renderAuditField)}</div>
        ${audits.length === 2 ? renderComparison(audits, query.section, setSection) : renderEmptyState("Choose two audits.")}
      `,
    );

  renderView();
}

function renderComparison(audits, sectionId, onSelectSection) {
  const [first, second] = audits.map(({ job }) => job.result);
  const warnings = [
    first.shapes_sha256 !== second.shapes_sha256 &&
      "The audits scored different shapes, so their rates may differ for that reason alone.",
    JSON.stringify(first.gate) !== JSON.stringify(second.gate) &&
      "The audits have different gates, so their verdicts are about different budgets.",
  ];
  const renderVerdict = ({ job, banner }) =>
    html`<div>${banner}<a href=${getJobLink(job)}>Open this audit</a></div>`;
  return html`
    ${renderWarnings(warnings.filter(Boolean))}
    <div class="pair verdicts">${audits.map(renderVerdict)}</div>
    ${renderRates(audits, sectionId, onSelectSection)}
    <h2>Settings that differ</h2>
    ${renderDifferences(audits.map(({ job }) => describeSettings(job)))}
  `;
}

function renderRates(audits, sectionId, onSelectSection) {
  const allSections = audits.flatMap(({ gridSections }) => gridSections);
  const sections = [...new Map(allSections.map((section) => [section.id, section])).values()];
  if (!sections.length) return nothing;
  const selected = selectSection(sections, sectionId ?? "robust-accuracy");
  function renderSide({ job, gridSections }) {
    const section = gridSections.find(({ id }) => id === selected.id);
    return section ? renderHeatMaps(job.id, section) : renderEmptyState("This audit did not measure that.");
  }
  return html`
    <section id="cells">
      <h2>Rates</h2>
      ${renderSectionTabs(sections, selected, onSelectSection)}
      <div class="pair">${audits.map(renderSide)}</div>
    </section>
  `;
}

function renderDifferences([first, second]) {
  const names = Object.keys({ ...first, ...second }).filter(
    (name) => String(first[name]) !== String(second[name]),
  );
  const renderRow = (name) => html`
    <tr>
      <th scope="row">${name}</th>
      ${[first, second].map((settings) => html`<td>${renderLines(settings[name] ?? [])}</td>`)}
    </tr>
  `;
  if (!names.length) return html`<p>None.</p>`;
  return renderTable(["Setting", ...Object.values(LABELS)], names.map(renderRow), "differences");
}
