// The errors of the form that is shown, and the fields that the API's error messages are about.

/** Messages by field id. */
export const fieldErrors = new Map();

/** An error that the page finds itself, in the field `id`. */
export class FieldError extends Error {
  constructor(id, message) {
    super(message);
    this.id = id;
  }
}

// A validation error's `detail` is "path: message; path: message", with paths such as `spec.attack.pgd.steps`.
const PATH = String.raw`[a-z_]+(?:\.[^\s:]+)*`;
const ERROR_SEPARATOR = new RegExp(`; (?=${PATH}: )`);
const ERROR_PATTERN = new RegExp(`^(?:(${PATH}): )?(.*)$`, "s");

/** @type {[RegExp, string][]} */
const REWORDINGS = [
  [/^Input should be a valid integer.*/, "must be a whole number"],
  [/^Input should be a (valid|finite) number.*/, "must be a number"],
  [/^Input should be a valid (tuple|list|array).*/, "must be a list, with commas between its values"],
  [
    /^String should match pattern.*/,
    "must start with a letter or a digit, and have only those, `.`, `_` and `-`",
  ],
  [/^Field required$/, "is required"],
  [/^(Input|String|Tuple) should/, "must"],
  [/ after validation/, ""],
];

/**
 * Splits an error message into `{control, message}` for each field. `control` is undefined if none matches.
 *
 * @param {string} detail
 * @param {HTMLElement[]} controls
 * @param {Record<string, string[]>} expandedIds For a list that the API expands, the id of each item's fields.
 */
export function locateErrors(detail, controls, expandedIds) {
  const findControl = (id) => controls.find((control) => control.id === id);
  const fileControl = controls.find(
    ({ dataset }) => dataset.filename && detail.startsWith(`${dataset.filename}:`),
  );
  if (fileControl) return [{ control: fileControl, message: detail }];

  const errors = detail.split(ERROR_SEPARATOR).map((error) => {
    const [, path = "", text = error] = ERROR_PATTERN.exec(error) ?? [];
    return { path, text };
  });
  // A list whose items are invalid is also reported as too short.
  const causes = errors.filter(({ path }) => !errors.some((other) => other.path.startsWith(`${path}.`)));
  return causes.map(({ path, text }) => {
    const message = REWORDINGS.reduce((result, [pattern, words]) => result.replace(pattern, words), text);
    const segments = parsePath(path, expandedIds);
    const prefixes = segments.map((_, index) => segments.slice(0, segments.length - index).join("."));
    // A check of several fields has the path of their parent, and names them in backticks.
    const names = [...text.matchAll(/`(\w+)`/g)].map((match) => match[1]);
    const subjectId = /^the (baseline|data set)\b/.exec(text)?.[1].replace(" ", "");
    const ids = [subjectId, ...names.map((name) => [...segments, name].join(".")), ...prefixes];
    const control = [
      ...ids.map(findControl),
      ...names.map((name) => controls.find(({ id }) => id.endsWith(`.${name}`))),
    ].find(Boolean);
    const subject = segments.at(-1)?.replaceAll("_", " ");
    return { control, message: control || !subject ? message : `${subject}: ${message}` };
  });
}

/** Returns the parts of a field's id: those of `path`, without `spec` and list indices. */
function parsePath(path, expandedIds) {
  const segments = path
    .replace(/^spec\b/, "")
    .split(".")
    .filter(Boolean);
  const expandedId = expandedIds[segments[0]]?.[segments[1]];
  return (expandedId ? [expandedId, ...segments.slice(2)] : segments).filter(
    (segment) => !/^\d+$/.test(segment),
  );
}
