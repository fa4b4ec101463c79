// Splits an audit's HTML report into sections, so that the page and the report show the same figures.

import { sendRequest } from "../api.js";

// The page's linked heat maps and 3D views replace these sections, and the heat maps of the others.
const REPLACED_SECTION_IDS = ["robust-accuracy", "attacks", "defenses", "targeted", "clean", "examples"];

// The report escapes all user input. This is the page's only conversion from a string to markup.
const rules = { createHTML: (markup) => markup };
const policy = globalThis.trustedTypes?.createPolicy("report", rules) ?? rules;

/** Resolves to the report's `verdict` and its other `sections`, as elements. */
export async function loadReport(auditId, signal) {
  const page = await (await sendRequest(`audits/${auditId}/report.html`, { signal })).text();
  // The Content Security Policy blocks parsed style attributes, but lets a script set them.
  const markup = page.slice(page.indexOf("<main>")).replaceAll(' style="', ' data-style="');
  const report = new DOMParser().parseFromString(policy.createHTML(markup), "text/html");
  for (const element of report.querySelectorAll("[data-style]")) {
    if (element instanceof HTMLElement) element.style.cssText = element.dataset.style ?? "";
  }
  for (const link of report.querySelectorAll("a[href^='#']")) link.addEventListener("click", scrollToTarget);
  for (const heatMaps of report.querySelectorAll("section > .bad")) removeWithHeading(heatMaps);
  const [verdict, ...sections] = report.querySelectorAll("main > section");
  return { verdict, sections: sections.filter(({ id }) => !REPLACED_SECTION_IDS.includes(id)) };
}

/** Removes `element` and its preceding siblings, up to and including the nearest heading. */
function removeWithHeading(element) {
  if (!element.matches("h2, h3")) removeWithHeading(element.previousElementSibling);
  element.remove();
}

// Following the link would replace the fragment, which names the view.
function scrollToTarget(event) {
  event.preventDefault();
  document.querySelector(event.currentTarget.hash)?.scrollIntoView();
}
