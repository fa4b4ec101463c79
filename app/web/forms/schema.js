// Fields built from a JSON Schema. `entries` holds what the user has entered, by property name.
//
// Validation is left to the API: an entry that does not parse is sent as a string.

import { formatFieldName } from "../formatting.js";
import { html } from "../vendor/lit-html.js";
import { renderCheckbox, renderDetails, renderSelectField, renderTextField } from "./controls.js";

const PERCENTAGE = /^(\d*\.?\d+)\s*%$/;

/**
 * @param {string} prefix The path of the schema's object in the request. Empty for the request itself.
 * @param {ApiDocument} schema
 * @param {string[]} names
 * @param {Entries} entries
 */
export function renderSchemaFields(prefix, schema, names, entries) {
  const fields = names.map((name) => {
    const property = resolveProperty(schema, name);
    const options = {
      id: prefix ? `${prefix}.${name}` : name,
      label: formatFieldName(name),
      hint: property.description,
      onChange: (value) => Object.assign(entries, { [name]: value }),
    };
    const defaultText = formatEntry(property.default);
    if (property.type === "boolean") {
      return renderCheckbox({ ...options, value: Boolean(entries[name] ?? property.default) });
    }
    if (property.enum) {
      const choices = [...(defaultText ? [] : [["", "default"]]), ...property.enum.map(String)];
      return renderSelectField({ ...options, options: choices, value: String(entries[name] ?? defaultText) });
    }
    // A list shows its default as text, because an empty field is the empty list.
    return property.type === "array"
      ? renderTextField({ ...options, value: String(entries[name] ?? defaultText) })
      : renderTextField({ ...options, value: String(entries[name] ?? ""), placeholder: defaultText });
  });
  return html`<div class="fields">${fields}</div>`;
}

/** The fields of `renderSchemaFields`, collapsed under `summary` and their changed values. */
export function renderSchemaDetails(summary, prefix, schema, names, entries) {
  const changes = Object.entries(parseSchemaValues(schema, entries))
    .filter(([name]) => names.includes(name))
    .filter(([name, value]) => formatEntry(value) !== formatEntry(resolveProperty(schema, name).default))
    .map(([name]) => `${formatFieldName(name)}: ${String(entries[name]).trim() || "empty"}`);
  return renderDetails(summary, changes, renderSchemaFields(prefix, schema, names, entries));
}

/**
 * Returns the entries as JSON values, without the empty ones. With `allowsSweeps`, numbers may be lists.
 * @param {ApiDocument} schema
 * @param {Entries} entries
 * @returns {ApiDocument}
 */
export function parseSchemaValues(schema, entries, allowsSweeps = false) {
  const values = Object.entries(entries)
    .filter(([name]) => name in schema.properties)
    .map(([name, entry]) => [
      name,
      typeof entry === "string"
        ? parseEntry(entry.trim(), resolveProperty(schema, name), allowsSweeps)
        : entry,
    ]);
  return Object.fromEntries(values.filter(([, value]) => value !== undefined));
}

/** Returns how many specs the API makes of `values`: one for each combination of the swept numbers. */
export function countCombinations(schema, values) {
  return Object.entries(values)
    .filter(([name, value]) => Array.isArray(value) && resolveProperty(schema, name).type !== "array")
    .reduce((product, [, value]) => product * (value.length || 1), 1);
}

/** Returns the text that parses to `value`. */
export function formatEntry(value) {
  if (!Array.isArray(value)) return String(value ?? "");
  return value.some((item) => /^[[{\s]|,|\s$/.test(item)) ? JSON.stringify(value) : value.join(", ");
}

/** A property's schema, with `$ref` resolved and the null alternative of `anyOf` replaced by `isNullable`. */
function resolveProperty(schema, name) {
  const { anyOf = [], ...inlineKeywords } = schema.properties[name];
  const { $ref, ...property } = { ...anyOf.find((choice) => choice.type !== "null"), ...inlineKeywords };
  const isNullable = anyOf.some((choice) => choice.type === "null");
  return { ...schema.$defs?.[$ref?.split("/").pop()], ...property, isNullable };
}

/** Returns undefined for an entry that leaves the default. */
function parseEntry(text, property, allowsSweeps) {
  if (text === "") return property.type === "array" && !property.isNullable ? [] : undefined;
  if (property.type === "string") return text;
  if (property.isNullable && /^(null|none)$/i.test(text)) return null;
  if (/^[[{]/.test(text)) return parseJsonOrKeepText(text);
  if (property.type === "array" || (allowsSweeps && text.includes(","))) {
    const itemSchema = property.type === "array" ? (property.items ?? {}) : property;
    const items = text.split(",").map((item) => item.trim());
    return items.filter(Boolean).map((item) => parseEntry(item, itemSchema, false));
  }
  const isFraction = (property.maximum ?? property.exclusiveMaximum) <= 1;
  const number = Number(isFraction ? text.replace(PERCENTAGE, "$1e-2") : text);
  return Math.abs(number) <= Number.MAX_SAFE_INTEGER ? number : text;
}

function parseJsonOrKeepText(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}
