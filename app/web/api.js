// The HTTP client. Paths are relative, so the page also works under a proxy's prefix.

import { getApiKey, promptForKey } from "./api-key.js";

const SUBMISSION_STORAGE_KEY = "pointproof-submission";

/** A network failure or a 502, 503 or 504 response. The request may be retried. */
export class UnreachableError extends Error {}

/** Any other response that is not 2xx. The message is the problem document's `detail`. */
export class ResponseError extends Error {}

/**
 * @param {string} path
 * @param {ApiDocument} query Null values are omitted.
 */
export function buildUrl(path, query) {
  const parameters = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null));
  return parameters.size ? `${path}?${parameters}` : path;
}

/** The service's absolute URL, without a trailing slash. */
export const getServiceUrl = () => new URL(".", location.href).href.slice(0, -1);

/**
 * Resolves to a 2xx response. Prompts for a key on a 401.
 * @param {string} path
 * @param {RequestInit} options
 * @returns {Promise<Response>}
 */
export async function sendRequest(path, options = {}) {
  const key = getApiKey();
  const headers = { ...options.headers, ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(path, { ...options, headers }).catch(throwNetworkError);
  if (response.ok) return response;
  const problem = await response.json().catch(() => null);
  options.signal?.throwIfAborted();
  const detail = problem?.detail ?? `the service answered ${response.status} ${response.statusText}`;
  if (response.status === 401 && (key !== getApiKey() || (await promptForKey(detail)))) {
    return sendRequest(path, options);
  }
  throw new ([502, 503, 504].includes(response.status) ? UnreachableError : ResponseError)(detail);
}

/**
 * @param {string} path
 * @param {AbortSignal} [signal]
 */
export const getJson = (path, signal) => requestJson(path, { signal });

/**
 * Creates a job from `spec` and, if it is given, `file`.
 *
 * Until a response arrives, the same submission keeps its idempotency key, so a retry creates no second job.
 * @param {string} path
 * @param {ApiDocument} spec
 * @param {{file?: File, signal?: AbortSignal}} options
 * @returns {Promise<Job>}
 */
export async function postJob(path, spec, { file, signal }) {
  const json = JSON.stringify(spec);
  const fingerprint = JSON.stringify([path, json, file?.name, file?.size, file?.lastModified]);
  const headers = { "Idempotency-Key": getIdempotencyKey(fingerprint) };
  const request = file
    ? { headers, body: buildUploadBody(file, json) }
    : { headers: { ...headers, "Content-Type": "application/json" }, body: json };
  try {
    const job = await requestJson(path, { method: "POST", signal, ...request });
    sessionStorage.removeItem(SUBMISSION_STORAGE_KEY);
    return job;
  } catch (error) {
    if (error instanceof ResponseError) sessionStorage.removeItem(SUBMISSION_STORAGE_KEY);
    // `fetch` rejects in the same way for a file that it cannot read as for a network failure.
    if (error instanceof UnreachableError && file) await checkFileIsReadable(file);
    throw error;
  }
}

async function requestJson(path, options) {
  const text = await (await sendRequest(path, options)).text().catch(throwNetworkError);
  return JSON.parse(text, preserveLargeSeeds);
}

/** @returns {never} */
function throwNetworkError(error) {
  throw error.name === "AbortError" ? error : new UnreachableError("the service cannot be reached");
}

function getIdempotencyKey(fingerprint) {
  const pending = JSON.parse(sessionStorage.getItem(SUBMISSION_STORAGE_KEY) ?? "null");
  if (pending?.fingerprint === fingerprint) return pending.key;
  // `crypto.randomUUID` exists only over HTTPS and on localhost.
  const key = crypto.getRandomValues(new Uint32Array(4)).join("-");
  sessionStorage.setItem(SUBMISSION_STORAGE_KEY, JSON.stringify({ fingerprint, key }));
  return key;
}

function buildUploadBody(file, json) {
  const body = new FormData();
  body.set("spec", json);
  body.set("file", file);
  return body;
}

async function checkFileIsReadable(file) {
  try {
    await file.slice(0, 1).arrayBuffer();
  } catch {
    throw new Error(
      `${file.name}: the file was changed, moved or deleted after you chose it. Choose it again.`,
    );
  }
}

// A seed has 63 bits and a JavaScript number 53. The API also accepts it as a string.
function preserveLargeSeeds(name, value, context) {
  return name === "seed" && value > Number.MAX_SAFE_INTEGER ? (context?.source ?? value) : value;
}
