// The shapes that one cell of an audit's heat maps counts, as a list and individually in 3D.
//
// The URL's query is the cell's own `query`, with `counted` and `cursor` as `/cell-shapes` takes them.

import { buildUrl, getJson } from "../api.js";
import { buildShapesLink } from "../components/heat-maps.js";
import { getJobLink, getJobTitle, renderListLink } from "../components/job.js";
import {
  renderEmptyState,
  renderHeading,
  renderPagination,
  renderTable,
  renderWarnings,
} from "../components/layout.js";
import { renderPrediction } from "../components/predictions.js";
import { findEvaluation, renderSample } from "../components/sample.js";
import { formatCount, formatDefendedModel, formatNumber } from "../formatting.js";
import { html, nothing } from "../vendor/lit-html.js";

const PAGE_SIZE = 50;

/**
 * Resolves to the audit and the cell that the URL names, with a function that loads a page of its shapes.
 * @param {ViewContext} context
 */
async function loadCell({ params, query, signal }) {
  const path = `audits/${params.id}`;
  const [audit, sections] = await Promise.all([
    getJson(`${path}?result=false`, signal),
    getJson(`${path}/grids`, signal),
  ]);
  const location = findCell(sections, query);
  const listQuery = { ...location.cell.query, counted: query.counted };
  const loadPage = (cursor, limit) =>
    getJson(buildUrl(`${path}/cell-shapes`, { ...listQuery, cursor, limit }), signal);
  const shapeState = query.counted === "false" ? location.section.uncounted : location.section.counted;
  return { ...location, audit, listQuery, loadPage, title: `Shapes: ${shapeState}` };
}

function findCell(sections, query) {
  const isMatch = (cell) =>
    cell && Object.entries(cell.query).every(([name, value]) => String(value ?? "") === (query[name] ?? ""));
  for (const section of sections) {
    for (const { rows, columns, cells } of section.grids) {
      const rowIndex = cells.findIndex((rowCells) => rowCells.some(isMatch));
      if (rowIndex < 0) continue;
      const rowCells = cells[rowIndex];
      return { section, columns, row: rows[rowIndex], rowCells, cell: rowCells.find(isMatch) };
    }
  }
  throw new Error("this audit has no such cell");
}

const renderBreadcrumbs = (audit) =>
  html`${renderListLink("audit")} › <a href=${getJobLink(audit)}>${getJobTitle(audit)}</a>`;

/** @param {ViewContext} context */
export async function showCellShapes(context) {
  const { audit, section, row, columns, rowCells, cell, listQuery, loadPage, title } =
    await loadCell(context);
  const { cursor } = context.query;
  const { items, next } = await loadPage(cursor, PAGE_SIZE);

  function renderTab(text, shapeCount, counted) {
    const link = buildShapesLink(audit.id, { ...cell.query, counted });
    return html`<a href=${link} aria-current=${counted === listQuery.counted}>${text} (${formatCount(shapeCount)})</a>`;
  }
  function renderRow({ position, name, label, attack, clean, prediction, distances, path }) {
    const link = html`<a href=${buildShapesLink(audit.id, listQuery, position)}>${name}</a>`;
    return html`
      <tr>
        <th scope="row">${path ? link : name}<small>${attack}</small></th>
        <td>${label}</td>
        <td>${renderPrediction(clean)}</td>
        <td>${renderPrediction(prediction)}</td>
        <td>${formatNumber(distances?.max_shift)}</td>
        <td>${formatNumber(distances?.chamfer)}</td>
      </tr>
    `;
  }
  const buildPageLink = (pageCursor) => buildShapesLink(audit.id, { ...listQuery, cursor: pageCursor });
  const headings = ["Shape", "True class", "Clean, undefended", "In this cell", "Largest shift", "Chamfer"];
  const scoredModel = formatDefendedModel(cell.query.model, cell.query.defense);
  const cellName = [row, columns[rowCells.indexOf(cell)]].flatMap(({ name, detail }) => [name, detail]);
  const subtitle = [...new Set([section.title, ...cellName, scoredModel])].filter(Boolean).join(" · ");
  context.show(
    title,
    html`
      ${renderHeading({ breadcrumbs: renderBreadcrumbs(audit), title, subtitle })}
      <nav class="tabs" aria-label="Shapes">
        ${renderTab(section.counted, cell.rate.count, undefined)}
        ${renderTab(section.uncounted, cell.rate.of - cell.rate.count, "false")}
      </nav>
      ${items.length ? renderTable(headings, items.map(renderRow)) : renderEmptyState("There is no such shape in this cell.")}
      ${renderPagination(["First page", cursor && buildPageLink(null)], ["Next page", next && buildPageLink(next)])}
    `,
  );
}

/** `/cell-shapes` pages only forward, so this searches windows of positions from `position` backward. */
async function loadPreviousShape(loadPage, position) {
  for (let end = position, width = PAGE_SIZE; end > 0; end -= width, width = Math.min(2 * width, 500)) {
    const { items } = await loadPage(Math.max(end - width, 0), Math.min(end, width));
    const previous = items.findLast((shape) => shape.position < end);
    if (previous) return previous;
  }
  return undefined;
}

/** @param {ViewContext} context */
export async function showCellShape(context) {
  const { params, query, signal } = context;
  const { audit, columns, rowCells, cell, listQuery, loadPage, title } = await loadCell(context);
  const { model, defense, corruption } = cell.query;
  const position = Number(params.position);
  const [{ items }, previous] = await Promise.all([
    loadPage(position, 2),
    loadPreviousShape(loadPage, position),
  ]);
  const [shape, next] = items;
  if (shape?.position !== position) throw new Error("this cell does not count that shape");

  const isCorruption = corruption != null;
  const level = Number(query.level ?? corruption);
  const path = isCorruption ? `corruptions/${model}/${level}/${position}` : shape.path;
  const basePath = `audits/${audit.id}/${path}`;
  const scene = path && (await getJson(`${basePath}/scene`, signal));

  function renderLevelTab(levelCell, index) {
    if (!levelCell) return nothing;
    const link = buildShapesLink(audit.id, { ...listQuery, level: levelCell.query.corruption }, position);
    const { name, detail } = columns[index];
    return html`<a href=${link} aria-current=${levelCell.query.corruption === level}>${name} ${detail}</a>`;
  }
  const renderScene = () => [
    isCorruption
      ? html`<nav class="tabs" aria-label="Strength">${rowCells.map(renderLevelTab)}</nav>`
      : nothing,
    renderWarnings(scene.sample.warnings),
    renderSample({
      job: audit,
      basePath,
      scene,
      evaluation: findEvaluation(scene.sample, model, defense),
      isCorruption,
    }),
  ];
  const buildShapeLink = (other) => other && buildShapesLink(audit.id, listQuery, other.position);
  const heading = renderHeading({
    breadcrumbs: html`${renderBreadcrumbs(audit)} › <a href=${buildShapesLink(audit.id, listQuery)}>${title}</a>`,
    title: shape.name,
    subtitle: scene && describeRun(scene.sample, isCorruption),
    actions: renderPagination(["Previous", buildShapeLink(previous)], ["Next", buildShapeLink(next)]),
  });
  const cleanResult = html`${formatDefendedModel(model, defense)} says ${renderPrediction(shape.prediction)} for the
    clean ${shape.label}, so there is no changed cloud to show.`;
  context.show(shape.name, [heading, scene ? renderScene() : renderEmptyState(cleanResult)]);
}

function describeRun({ attack, source, through }, isCorruption) {
  return isCorruption ? attack : `${attack} against ${formatDefendedModel(source, through)}`;
}
