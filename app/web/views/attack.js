// One attack: its progress, then its result.

import { getJson } from "../api.js";
import { loadSpecs } from "../catalog.js";
import { listSceneFormats } from "../components/downloads.js";
import { createJobView } from "../components/job.js";
import { renderReproductionSection } from "../components/reproduction.js";
import { findEvaluation, renderSample } from "../components/sample.js";
import { renderSettings } from "../components/settings.js";
import { getJobPath } from "../polling.js";

const UNLABELED_NOTE =
  "No true class was given, so the attack moved away from the model's own answer. A model knows only its own classes.";

/** @param {Job} job */
export const describeAttack = ({ spec }) =>
  `${spec.attack.name} with ε = ${spec.attack.epsilon} against ${spec.model}`;

export const showAttack = createJobView("attack", describeAttack, async (job, { signal }) => {
  const basePath = getJobPath(job);
  const [scene, specs] = await Promise.all([getJson(`${basePath}/scene`, signal), loadSpecs(signal)]);
  const evaluation = findEvaluation(scene.sample, scene.sample.source, scene.sample.through);
  const notes = job.result.label_source === "predicted" ? [UNLABELED_NOTE] : [];
  return [
    renderSample({ job, basePath, scene, evaluation, notes }),
    renderSettings(job),
    renderReproductionSection(job, specs, `adversarial.${listSceneFormats(scene)[0]}`),
  ];
});
