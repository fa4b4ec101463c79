// A job's spec in words, defaults included.

import { formatFieldName } from "../formatting.js";
import { html } from "../vendor/lit-html.js";
import { renderDefinitionList } from "./layout.js";

const LEADING_FIELDS = ["name", "dataset", "model", "models", "attack", "attacks", "suite"];

/**
 * Returns the lines that describe each field of the job's spec, by the field's name.
 * @param {Job} job
 * @returns {Record<string, string[]>}
 */
export function describeSettings({ spec }) {
  const names = new Set([...LEADING_FIELDS.filter((name) => name in spec), ...Object.keys(spec)]);
  const entries = [...names].map((name) => [formatFieldName(name), describeSetting(name, spec[name])]);
  return Object.fromEntries(entries);
}

export const renderLines = (lines) => lines.map((line) => html`<div>${line}</div>`);

/** @param {Job} job */
export function renderSettings(job) {
  const entries = Object.entries(describeSettings(job)).map(([name, lines]) => [name, renderLines(lines)]);
  return html`<section id="settings"><h2>Settings</h2>${renderDefinitionList(Object.fromEntries(entries))}</section>`;
}

function describeSetting(name, value) {
  if (value === null) return ["not set"];
  if (name === "baseline") return [`an audit of the shapes with SHA-256 ${value.shapes_sha256}`];
  if (!Array.isArray(value)) return [formatValue(value)];
  if (!value.length) return ["none"];
  if (name === "defenses") return value.map((chain) => chain.map(formatValue).join(", then "));
  if (name !== "corruptions") return value.map(formatValue);
  const formatLevel = ({ severity, size, units }) =>
    severity ? `severity ${severity}` : `size ${size} (${units})`;
  return [...Map.groupBy(value, (level) => level.name)].map(
    ([kind, levels]) => `${kind}: ${levels.map(formatLevel).join(", ")}`,
  );
}

function formatValue(value) {
  if (Array.isArray(value)) return `[${value.map(formatValue).join(", ")}]`;
  if (value === null || typeof value !== "object") return String(value);
  const { name, ...parameters } = value;
  const text = Object.entries(parameters)
    .map(([parameter, item]) => `${parameter}=${formatValue(item)}`)
    .join(", ");
  return name ? `${name}(${text})` : text;
}
