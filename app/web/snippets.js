// Builds the curl and Python snippets that reproduce a job. User input is always quoted.

const INDENT = "    ";
const MAX_LINE_LENGTH = 80;
const CLIENT_METHODS = { attack: "attack", audit: "audit", prediction: "predict" };
// Not the example's own name, under which it could overwrite a user's file.
const EXAMPLE_FILENAME = "pointproof-example.ply";

/**
 * @typedef {object} SnippetRequest
 * @property {JobKind} kind
 * @property {string} filename
 * @property {string | null} examplePath Where the service has the job's file, if that is the example.
 * @property {ApiDocument} spec
 * @property {string} [downloadName]
 * @property {string} url
 * @property {boolean} needsKey
 */

/** Returns the job's spec without default values, except that models and attacks are always named. */
export function minimizeSpec(job, specs) {
  function minimizeMethod(methods, method) {
    const schema = methods.find((candidate) => candidate.name === method.name)?.parameters;
    const overrides = omitDefaults(method, schema);
    // The schema's default `epsilon` may be that of the default `bound` only.
    if (overrides.bound) overrides.epsilon = method.epsilon;
    return Object.keys(overrides).length ? { name: method.name, ...overrides } : method.name;
  }
  function minimizeChain(chain) {
    const defenses = chain.map((defense) => minimizeMethod(specs.defenses, defense));
    return defenses.length === 1 ? defenses[0] : defenses;
  }
  const { dataset, model, models, attack, attacks, defenses, certify, corruptions, ...rest } = job.spec;
  const namedFields = {
    dataset,
    model,
    models,
    attack: attack && minimizeMethod(specs.attacks, attack),
    attacks: attacks?.map((method) => minimizeMethod(specs.attacks, method)),
    defenses: defenses.map(minimizeChain),
    certify: certify?.map((method) => minimizeMethod(specs.defenses, method)),
    corruptions: corruptions && minimizeCorruptions(corruptions),
  };
  const nonEmptyFields = Object.entries(namedFields).filter(
    ([, value]) => value != null && value.length !== 0,
  );
  return { ...Object.fromEntries(nonEmptyFields), ...omitDefaults(rest, specs[job.kind]) };
}

/** Joins consecutive severities of a kind into one entry. */
function minimizeCorruptions(corruptions) {
  const entries = [];
  for (const { name, severity, size, units } of corruptions) {
    const previous = entries.at(-1);
    if (!severity) entries.push({ name, size, units });
    else if (previous?.name === name && previous.severity) previous.severity.push(severity);
    else entries.push({ name, severity: [severity] });
  }
  return entries;
}

function omitDefaults(fields, schema) {
  const isOverridden = ([name, value]) =>
    JSON.stringify(value) !== JSON.stringify(schema?.properties[name]?.default);
  return Object.fromEntries(Object.entries(fields).filter(isOverridden));
}

/**
 * Returns shell commands that post the job, wait for it and fetch its result. They need curl and jq.
 * @param {SnippetRequest} request
 */
export function buildCurlSnippet({ kind, filename, examplePath, spec, downloadName, url, needsKey }) {
  const json = JSON.stringify(spec);
  const curl = `curl -sS${needsKey ? ' -H "Authorization: Bearer $POINTPROOF_API_KEY"' : ""}`;
  // `--form-string`, and the quotes around the name, keep curl from reading `;` or `,` as its own syntax.
  const quotedFilename = quoteCurlFilename(filename ?? "");
  const filePart = examplePath ? `file=@-;filename=${quotedFilename}` : `file=@${quotedFilename}`;
  const body =
    kind === "audit"
      ? [`-H 'Content-Type: application/json'`, `-d ${quoteShellArgument(json)}`]
      : [`-F ${quoteShellArgument(filePart)}`, `--form-string ${quoteShellArgument(`spec=${json}`)}`];
  const post = [`${curl} "$url/${kind}s"`, ...body].join(" \\\n  ");
  const jobUrl = `$url/${kind}s/$id`;
  return [
    `url=${quoteShellArgument(url)}`,
    `id=$(${examplePath ? `curl -sS "$url/${examplePath}" | ` : ""}${post} |`,
    "  jq -er '.id // error(.detail)') &&",
    `while ${curl} "${jobUrl}?wait=60&result=false" |`,
    "  jq -r .status | grep -qE 'queued|running'; do :; done &&",
    downloadName
      ? `${curl} --fail -O "${jobUrl}/${downloadName}"`
      : `${curl} "${jobUrl}" | jq '.result // .error'`,
  ].join("\n");
}

/** @param {SnippetRequest} request */
export function buildPythonSnippet({ kind, filename, examplePath, spec, downloadName, url, needsKey }) {
  const file = formatPythonValue(examplePath ? EXAMPLE_FILENAME : filename);
  const positional = kind === "audit" ? [] : [`${file},`];
  const keywords = Object.entries(spec).flatMap(([name, value]) => formatPythonKeyword(name, value));
  const body = [
    `job = client.${CLIENT_METHODS[kind]}(`,
    ...[...positional, ...keywords].map((line) => INDENT + line),
    ").wait()",
    downloadName ? `job.download(${formatPythonValue(downloadName)})` : "print(job.result.label)",
  ];
  const keyComment = needsKey ? "  # reads POINTPROOF_API_KEY" : "";
  return [
    ...(examplePath ? ["from urllib.request import urlretrieve", ""] : []),
    "import pointproof",
    "",
    ...(examplePath ? [`urlretrieve(${formatPythonValue(`${url}/${examplePath}`)}, ${file})`] : []),
    `with pointproof.Client(${formatPythonValue(url)}) as client:${keyComment}`,
    ...body.map((line) => INDENT + line),
  ].join("\n");
}

/** The names of models contain no character that a shell interprets. */
export function buildHardeningSnippet(model, outputDirectory, url) {
  const urlOption = `--url ${quoteShellArgument(url)}`;
  return [
    `pointproof harden ${model} --data train.zip -o ${outputDirectory} ${urlOption} &&`,
    `pointproof models add ${outputDirectory} ${urlOption}`,
  ].join("\n");
}

const quoteShellArgument = (text) => `'${text.replaceAll("'", "'\\''")}'`;

// A terminal interprets pasted control characters even inside quotes, so they are replaced.
const quoteCurlFilename = (name) => `"${name.replaceAll(/["\\]/g, "\\$&").replaceAll(/\p{Cc}/gu, "?")}"`;

function formatPythonKeyword(name, value) {
  const line = `${name}=${formatPythonValue(value)},`;
  if (line.length <= MAX_LINE_LENGTH || !Array.isArray(value)) return [line];
  return [`${name}=[`, ...value.map((item) => `${INDENT}${formatPythonValue(item)},`), "],"];
}

function formatPythonValue(value) {
  if (value === null) return "None";
  if (typeof value === "boolean") return value ? "True" : "False";
  if (Array.isArray(value)) return `[${value.map(formatPythonValue).join(", ")}]`;
  if (typeof value !== "object") return JSON.stringify(value);
  const items = Object.entries(value).map(
    ([name, item]) => `${formatPythonValue(name)}: ${formatPythonValue(item)}`,
  );
  return `{${items.join(", ")}}`;
}
