// The heat maps of `GET /audits/{id}/grids`, each cell linked to the shapes that it counts.

import { buildUrl } from "../api.js";
import { formatCount, formatInterval, formatPercent } from "../formatting.js";
import { html, nothing } from "../vendor/lit-html.js";

const SHADES = [0, 1, 2, 3, 4];
const DEFAULT_SECTION_IDS = ["defenses", "attacks", "corruptions"];
const DESCRIPTIONS = {
  "robust-accuracy":
    "The fraction of shapes that are classified correctly when clean and after every attack within a budget.",
  attacks:
    "The attack success rate (ASR): the fraction of correctly classified shapes that an attack makes the model misclassify.",
  defenses:
    "The attack success rate with each defense applied. A naive attack ignores the defense, and an adaptive one runs through it: judge a defense by the higher rate.",
  defended:
    "The attack success rate among the shapes that the defended model classifies correctly when clean.",
  targeted:
    "How often the model predicted the target class, among the shapes that it classified correctly when clean.",
  transfer:
    "The attack success rate. Rows are the models that were attacked, and columns those that scored the clouds.",
  corruptions: "The fraction of corrupted clouds that the model misclassifies.",
  clean: "Each model's accuracy on the clean shapes.",
};

/** Returns the link to a cell's shapes, or to the one at `position`. */
export function buildShapesLink(auditId, query, position) {
  return buildUrl(`#/audits/${auditId}/shapes${position == null ? "" : `/${position}`}`, query);
}

/** Returns the section with `id`, or else the one that is shown by default. */
export function selectSection(sections, id) {
  const candidates = [id, ...DEFAULT_SECTION_IDS].map((candidate) =>
    sections.find((section) => section.id === candidate),
  );
  return candidates.find(Boolean) ?? sections[0];
}

/** Buttons that choose among `sections`, and the description and color key of the `selected` one. */
export function renderSectionTabs(sections, selected, onSelect) {
  const renderTab = ({ id, title }) =>
    html`<button aria-pressed=${id === selected.id} @click=${() => onSelect(id)}>${title}</button>`;
  return html`
    <div class="tabs" role="group" aria-label="Rates">${sections.map(renderTab)}</div>
    <div class="heat-map-controls ${selected.palette}">
      <p>
        ${DESCRIPTIONS[selected.id]} ${selected.palette === "good" ? "Higher" : "Lower"} is better.
        <b>Choose a cell to see its shapes.</b>
      </p>
      <p class="key" aria-hidden="true">0%${SHADES.map((shade) => html`<i class="shade${shade}"></i>`)}100%</p>
    </div>
  `;
}

export function renderHeatMaps(auditId, { palette, grids }) {
  const visibleGrids = grids.some(({ expanded }) => expanded)
    ? grids.filter(({ expanded }) => expanded)
    : [grids[0]];
  const collapsedGrids = grids.filter((grid) => !visibleGrids.includes(grid));
  const renderGrids = (gridList) => gridList.map((grid) => renderHeatMap(auditId, grid));
  const renderCollapsedGrids = () =>
    html`<details><summary>More (${collapsedGrids.length})</summary>${renderGrids(collapsedGrids)}</details>`;
  return html`
    <div class=${palette}>${renderGrids(visibleGrids)}${collapsedGrids.length ? renderCollapsedGrids() : nothing}</div>
  `;
}

function renderHeatMap(auditId, { title, rows, columns, cells }) {
  const renderRow = ({ name, detail, tag }, index) => html`
    <tr>
      <th scope="row">${name} ${tag ? html`<span class="tag">${tag}</span>` : nothing} <small>${detail}</small></th>
      ${cells[index].map((cell) => renderCell(auditId, cell))}
    </tr>
  `;
  const renderColumnHeading = ({ name, detail }) =>
    html`<th scope="col">${name}<small>${detail}</small></th>`;
  return html`
    <figure>
      <figcaption>${title}</figcaption>
      <div class="scroll">
        <table class="heat" .style=${`--columns: ${columns.length}`}>
          <thead>
            <tr><td></td>${columns.map(renderColumnHeading)}</tr>
          </thead>
          <tbody>${rows.map(renderRow)}</tbody>
        </table>
      </div>
    </figure>
  `;
}

function renderCell(auditId, cell) {
  if (!cell) return html`<td class="absent">not run</td>`;
  const { count, of, rate, interval } = cell.rate;
  const renderLink = (className, headline, detail) =>
    html`<td class=${className}>
      <a href=${buildShapesLink(auditId, cell.query)}><b>${headline}</b> <small>${detail} <i>${cell.note}</i></small></a>
    </td>`;
  if (cell.survivors_only) {
    return renderLink("survivors", `+${formatCount(count)}`, `more fooled, of ${formatCount(of)} attacked`);
  }
  if (rate == null) return html`<td class="absent">no rate <small>0 of 0</small></td>`;
  const shade = Math.min(Math.floor((SHADES.length * count) / of), SHADES.length - 1);
  const counts = html`<span>${formatCount(count)} of ${formatCount(of)}</span> <span>(${formatInterval(interval)})</span>`;
  return renderLink(`shade${shade}`, formatPercent(rate), counts);
}
