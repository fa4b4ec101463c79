// Polls queued and running jobs.

import { clearAlert, showAlert } from "./alerts.js";
import { getJson, UnreachableError } from "./api.js";

const RETRY_DELAY_MS = 2000;

/** @param {Job} job */
export const isActive = (job) => job.status === "queued" || job.status === "running";

/** @param {Pick<Job, "kind" | "id">} job */
export const getJobPath = (job) => `${job.kind}s/${job.id}`;

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Retries `load` while it throws `UnreachableError`, so that polling survives a restart of the service. */
export async function retryUntilReachable(load) {
  for (let retryCount = 0; ; retryCount++) {
    try {
      const result = await load();
      if (retryCount) clearAlert();
      return result;
    } catch (error) {
      if (!(error instanceof UnreachableError)) throw error;
      showAlert(`${error.message}: trying again`);
      await sleep(RETRY_DELAY_MS);
    }
  }
}

/**
 * Calls `onChange` with the job at `path` until it ends, and resolves to it with its result.
 * @param {string} path
 * @param {AbortSignal} signal
 * @param {(job: Job) => void} onChange
 * @returns {Promise<Job>}
 */
export async function pollJob(path, signal, onChange) {
  let job = await getJson(`${path}?result=false`, signal);
  while (isActive(job)) {
    onChange(job);
    job = await retryUntilReachable(() => getJson(`${path}?result=false&wait=0.5`, signal));
  }
  return getJson(path, signal);
}
