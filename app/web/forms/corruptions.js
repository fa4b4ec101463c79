// The audit form's corruptions: the benchmarks and kinds of `GET /corruptions`, described as methods.

import { renderDetails } from "./controls.js";
import { buildSelectionSpecs, renderSelectionFields } from "./methods.js";

const SEVERITY = { type: "integer", description: "From 1 to 5, or several. By default all five." };
const SIZE_DESCRIPTIONS = {
  length: "A length",
  fraction: "A fraction",
  degrees: "An angle in degrees",
  count: "A count",
};

/** `catalog` is the response of `GET /corruptions`, and `selection` a `Selection`. */
export function renderCorruptionFields(catalog, selection) {
  const kinds = describeKinds(catalog);
  const selectedKinds = kinds.map(({ name }) => name).filter((name) => selection.names.includes(name));
  return [
    renderSelectionFields("corruptions", describeBenchmarks(catalog), selection),
    renderDetails("Single kinds", selectedKinds, renderSelectionFields("corruptions", kinds, selection)),
  ];
}

export function buildCorruptionSpecs(catalog, selection) {
  return buildSelectionSpecs([...describeBenchmarks(catalog), ...describeKinds(catalog)], selection, true);
}

/** Returns the id of the fields of each corruption that the API expands the selection to. */
export function listCorruptionIds(catalog, selection) {
  return buildCorruptionSpecs(catalog, selection).flatMap(({ name, size, severity }) => {
    const levelCount = [size ?? severity ?? catalog.kinds[0].sizes].flat().length;
    return Array(levelCount * (catalog.benchmarks[name]?.length ?? 1)).fill(`corruptions.${name}`);
  });
}

const describeBenchmarks = ({ benchmarks }) =>
  Object.entries(benchmarks).map(([name, kindNames]) => ({
    name,
    description: `The benchmark's recipe: ${kindNames.join(", ")}.`,
    parameters: { properties: { severity: SEVERITY } },
  }));

const describeKinds = ({ kinds }) =>
  kinds.map(({ name, description, measure, sizes, max_size }) => {
    const sizeList = sizes.map((size) => Number(size.toPrecision(3))).join(", ");
    const size = {
      type: "number",
      maximum: max_size,
      description: `${SIZE_DESCRIPTIONS[measure] ?? "A factor"}, in place of a severity. Those are ${sizeList}.`,
    };
    const units = { type: "string", enum: ["unit-sphere", "input"], description: "Those of `size`." };
    return {
      name,
      description: description.replace("{}", "`size`"),
      parameters: { properties: { severity: SEVERITY, size, ...(measure === "length" && { units }) } },
    };
  });
