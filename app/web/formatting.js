// Formats numbers and names in the same way as the HTML report.

import { html } from "./vendor/lit-html.js";

const MISSING = "–";
const TIME_FORMAT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export function formatPercent(fraction) {
  if (fraction == null) return MISSING;
  if (fraction > 0 && fraction < 0.0005) return "<0.1%";
  return fraction >= 0.9995 && fraction < 1 ? ">99.9%" : `${(fraction * 100).toFixed(1)}%`;
}

export const formatInterval = ([low, high]) => `${(low * 100).toFixed(1)}–${(high * 100).toFixed(1)}%`;

export const formatCount = (value) => value.toLocaleString("en");

export const formatQuantity = (value, singular, plural = `${singular}s`) =>
  `${formatCount(value)} ${value === 1 ? singular : plural}`;

export const formatNumber = (value) => (value == null ? MISSING : String(Number(value.toPrecision(3))));

export const formatTimestamp = (iso) => TIME_FORMAT.format(new Date(iso));

export const renderTimestamp = (iso) => html`<time datetime=${iso}>${formatTimestamp(iso)}</time>`;

export const formatFieldName = (name) => name.replaceAll("_", " ");

export function formatDuration(seconds) {
  if (seconds < 90) return `${Math.ceil(seconds)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

export function formatFileSize(byteCount) {
  if (byteCount < 1e6) return `${Math.ceil(byteCount / 1e3)} kB`;
  const [unitBytes, unit] = byteCount < 1e9 ? [1e6, "MB"] : [1e9, "GB"];
  return `${formatCount(Math.round((10 * byteCount) / unitBytes) / 10)} ${unit}`;
}

export const formatDefendedModel = (model, defense) => (defense ? `${model} behind ${defense}` : model);

export function formatBudget(budget) {
  return `${budget.kind} ${budget.size}${budget.units === "input" ? " in input units" : ""}`;
}

export function describeInput({ kind, triangles, points, frames }) {
  const pointCount = formatQuantity(points, "point");
  const shape =
    kind === "mesh"
      ? `${pointCount} from a mesh of ${formatQuantity(triangles, "triangle")}`
      : `a cloud of ${pointCount}`;
  return frames ? `${formatQuantity(frames, "frame")}, each ${shape}` : shape;
}

/** Renders an API message, with the text between backticks as `<code>`. */
export function renderMessage(message) {
  return message.split(/`([^`]+)`/).map((part, index) => (index % 2 ? html`<code>${part}</code>` : part));
}
