// Selectors for methods: attacks, defenses and anything else with a `name`, a `description` and `parameters`.

import { html, nothing } from "../vendor/lit-html.js";
import { renderCheckbox, renderItemCheckbox, renderSelectField } from "./controls.js";
import { countCombinations, parseSchemaValues, renderSchemaDetails, renderSchemaFields } from "./schema.js";

/** @typedef {{name: string, entries: Entries}} Choice One of the methods. */
/** @typedef {{names: string[], entries: Record<string, Entries>, isChained: boolean}} Selection Any of them. */

const PRIMARY_PARAMETERS = ["epsilon", "bound", "steps"];

/** @returns {Choice} */
export const createChoice = (name) => ({ name, entries: {} });

/** @returns {Selection} */
export const createSelection = () => ({ names: [], entries: {}, isChained: false });

// A saved draft may name a plug-in that the service no longer has.
const getMethod = (methods, name) => methods.find((method) => method.name === name) ?? methods[0];

const getSummary = (method) => method.description.split("\n\n")[0];

const listParameterNames = (method) =>
  Object.keys(method.parameters.properties).filter((name) => name !== "name");

/**
 * @param {Choice} choice
 * @returns {ApiDocument}
 */
export function buildChoiceSpec(methods, choice, allowsSweeps = false) {
  const method = getMethod(methods, choice.name);
  return { name: method.name, ...parseSchemaValues(method.parameters, choice.entries, allowsSweeps) };
}

/** Returns how many attacks the API makes of a choice with sweeps. */
export function countSweepSpecs(methods, choice) {
  return countCombinations(
    getMethod(methods, choice.name).parameters,
    buildChoiceSpec(methods, choice, true),
  );
}

/** @param {Choice} choice */
export function renderChoiceFields(id, label, methods, choice) {
  const method = getMethod(methods, choice.name);
  const { parameters } = method;
  const prefix = `${id}.${method.name}`;
  const names = listParameterNames(method);
  const primaryNames = PRIMARY_PARAMETERS.filter((name) => names.includes(name));
  const otherNames = names.filter((name) => !primaryNames.includes(name));
  const summary = `${primaryNames.length ? "Other parameters" : "Parameters"} of ${method.name}`;
  return [
    renderSelectField({
      id,
      label,
      hint: getSummary(method),
      options: methods.map(({ name }) => name),
      value: method.name,
      onChange: (name) => Object.assign(choice, createChoice(name)),
    }),
    primaryNames.length ? renderSchemaFields(prefix, parameters, primaryNames, choice.entries) : nothing,
    otherNames.length
      ? renderSchemaDetails(summary, prefix, parameters, otherNames, choice.entries)
      : nothing,
  ];
}

/**
 * Returns a spec for each selected method, in the order of selection.
 * @param {Selection} selection
 */
export function buildSelectionSpecs(methods, selection, allowsSweeps = false) {
  const { names, entries } = selection;
  return names
    .filter((name) => methods.some((method) => method.name === name))
    .map((name) => buildChoiceSpec(methods, { name, entries: entries[name] ?? {} }, allowsSweeps));
}

/** @param {Selection} selection */
export function renderSelectionFields(id, methods, selection) {
  function renderMethod(method) {
    const { name, parameters } = method;
    const names = selection.names.includes(name) ? listParameterNames(method) : [];
    selection.entries[name] ??= {};
    const renderParameters = () =>
      renderSchemaDetails(
        `Parameters of ${name}`,
        `${id}.${name}`,
        parameters,
        names,
        selection.entries[name],
      );
    return html`
      <div>
        ${renderItemCheckbox(id, selection.names, name, getSummary(method))}
        ${names.length ? renderParameters() : nothing}
      </div>
    `;
  }
  return html`<div class="choices">${methods.map(renderMethod)}</div>`;
}

/** @param {Selection} selection */
export function buildDefenseSpecs(methods, selection) {
  const defenses = buildSelectionSpecs(methods, selection);
  return selection.isChained && defenses.length > 1 ? [defenses] : defenses;
}

/** @param {Selection} selection */
export function renderDefenseFields(methods, selection) {
  const chainCheckbox = renderCheckbox({
    id: "chain",
    label: "Chain them",
    hint: `Apply ${selection.names.join(", then ")}, instead of scoring each by itself.`,
    value: selection.isChained,
    onChange: (isChained) => Object.assign(selection, { isChained }),
  });
  return [
    renderSelectionFields("defenses", methods, selection),
    selection.names.length > 1 ? chainCheckbox : nothing,
  ];
}
