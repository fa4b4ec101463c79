// Loads the methods, models, data sets and audits that the forms offer.

import { getJson } from "./api.js";

const MAX_CHOICE_COUNT = 50;
const datasetResults = new Map();

/** The fields of `/methods` and of `/static/requests.json`. */
export async function loadSpecs(signal) {
  const [methods, requests] = await Promise.all([
    getJson("methods", signal),
    getJson("static/requests.json", signal),
  ]);
  const isVoting = ({ name }) => requests.voting_defense_names.includes(name);
  return {
    ...methods,
    ...requests,
    votingDefenses: methods.defenses.filter(isVoting),
    inputDefenses: methods.defenses.filter((defense) => !isVoting(defense)),
  };
}

/**
 * Returns `name@version`, by which a job's spec refers to a model or a data set.
 * @param {ApiDocument} upload
 * @returns {string}
 */
export const getReference = ({ name, version }) => (version ? `${name}@${version}` : name);

export const isClassifier = (card) => card.classes.length > 0;

/**
 * Resolves to the classifiers' cards, by reference.
 * @returns {Promise<Map<string, ApiDocument>>}
 */
export async function loadClassifiers(signal) {
  const cards = (await getJson("models", signal)).filter(isClassifier);
  return new Map(cards.map((card) => [getReference(card), card]));
}

/** Returns the first of `references` that is among `cards`, or else the default model, or else any. */
export function selectModel(specs, cards, ...references) {
  const candidates = [...references, specs.attack.properties.model.default, ...cards.keys()];
  return candidates.find((reference) => cards.has(reference));
}

/** Returns the references of the other models that share a class with each of `sources`. */
export function listTransferModels(cards, sources) {
  const sourceClassSets = sources.map((source) => new Set(cards.get(source).classes));
  const isRelated = (card) =>
    sourceClassSets.every((classes) => card.classes.some((name) => classes.has(name)));
  return [...cards.keys()].filter(
    (reference) => !sources.includes(reference) && isRelated(cards.get(reference)),
  );
}

/**
 * Resolves to the newest succeeded jobs of a kind, without their results.
 * @param {"audit" | "dataset"} kind
 * @returns {Promise<Job[]>}
 */
export async function loadSucceededJobs(kind, signal) {
  return (await getJson(`${kind}s?status=succeeded&limit=${MAX_CHOICE_COUNT}`, signal)).items;
}

/**
 * Returns `job` with its `result`, which list responses omit. Results are immutable, so they are cached.
 * @param {Job} job
 */
export async function loadDatasetResult(job, signal) {
  if (job.status === "succeeded" && !datasetResults.has(job.id)) {
    datasetResults.set(job.id, (await getJson(`datasets/${job.id}`, signal)).result);
  }
  return { ...job, result: datasetResults.get(job.id) };
}
