// Shared layout components, styled by the report's style sheet.

import { renderMessage } from "../formatting.js";
import { html, nothing } from "../vendor/lit-html.js";

/** @param {{breadcrumbs?: Content, title: Content, subtitle?: Content, actions?: Content}} parts */
export const renderHeading = ({ breadcrumbs, title, subtitle, actions }) => html`
  <header class="heading">
    <div>
      ${breadcrumbs ? html`<p class="breadcrumbs">${breadcrumbs}</p>` : nothing}
      <h1>${title}</h1>
      ${subtitle ? html`<p class="muted">${subtitle}</p>` : nothing}
    </div>
    <div class="actions">${actions}</div>
  </header>
`;

export const renderTable = (headings, rows, className = "") => html`
  <div class="scroll">
    <table class="plain ${className}">
      <thead>
        <tr>
          ${headings.map((text) => html`<th scope="col">${text}</th>`)}
        </tr>
      </thead>
      <tbody>
        ${rows}
      </tbody>
    </table>
  </div>
`;

/** Renders `values` as a `<dl>`, omitting null and empty values. */
export function renderDefinitionList(values) {
  const entries = Object.entries(values).filter(([, value]) => value != null && value !== "");
  return html`<dl>
    ${entries.map(
      ([term, value]) =>
        html`<dt>${term}</dt>
          <dd>${value}</dd>`,
    )}
  </dl>`;
}

export const renderWarnings = (messages) =>
  messages.map((text) => html`<p class="warning">${renderMessage(text)}</p>`);

export const renderBar = (fraction) =>
  html`<div class="bar"><i .style=${`width: ${fraction * 100}%`}></i></div>`;

export const renderEmptyState = (content) => html`<p class="empty">${content}</p>`;

export function renderPagination(previous, next) {
  const renderLink = ([text, href]) => (href ? html`<a class="button" href=${href}>${text}</a>` : nothing);
  return previous[1] || next[1]
    ? html`<div class="actions pager">${renderLink(previous)}${renderLink(next)}</div>`
    : nothing;
}
