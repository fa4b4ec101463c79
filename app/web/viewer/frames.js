// Turns the API's scenes into frames: the positions and color values that the renderer draws.

import { getJson } from "../api.js";

const findMaximum = (values) => values.reduce((maximum, value) => Math.max(maximum, value), 0);

const listPoints = (cloud) =>
  Array.from({ length: cloud.length / 3 }, (_, index) => cloud.slice(3 * index, 3 * index + 3));

const createZeros = (cloud) => Array(cloud.length / 3).fill(0);

const normalizeShifts = (shifts, maxShift) => shifts.map((shift) => Math.min(shift / (maxShift || 1), 1));

/** Returns the displacement at the top of the color scale, or 0 if no rows correspond. */
export function findMaxShift(scenes) {
  return findMaximum(
    scenes.map((scene) => findMaximum(scene.adversarial_mesh?.shifts ?? scene.shifts ?? [])),
  );
}

/** Resolves to a scene for each frame of the sequence whose middle frame is `scene`. */
export async function loadSequence(basePath, scene, signal) {
  const scenes = [];
  for (let start = 0; start != null;) {
    const page = await getJson(`${basePath}/scene/frames?start=${start}`, signal);
    for (const { clean, adversarial, mesh } of page.items) {
      if (mesh && !mesh.faces.length) mesh.faces = scenes.at(-1).mesh.faces;
      scenes.push({ clean, adversarial, mesh, shifts: scene.shifts && computeShifts(clean, adversarial) });
    }
    start = page.next_start;
  }
  return scenes;
}

function computeShifts(clean, adversarial) {
  const differences = adversarial.map((value, index) => value - clean[index]);
  return listPoints(differences).map((difference) => Math.hypot(...difference));
}

/**
 * @param {ApiDocument} scene
 * @param {number} maxShift
 * @param {number} deformation From 0 for the clean mesh to 1 for the adversarial one.
 * @returns {Frame}
 */
export function buildFrame(scene, maxShift, deformation) {
  const { clean, adversarial, shifts, mesh, adversarial_mesh: deformedMesh } = scene;
  if (!shifts) {
    return {
      clean: { points: clean, colors: markExtraPoints(clean, adversarial), mesh },
      adversarial: { points: adversarial, colors: markExtraPoints(adversarial, clean), mesh },
    };
  }
  const interpolate = (start, end) => start.map((value, index) => value + deformation * (end[index] - value));
  const computeColors = (values) => normalizeShifts(values, maxShift).map((value) => deformation * value);
  return {
    clean: {
      points: clean,
      colors: createZeros(clean),
      mesh: deformedMesh ? { ...mesh, colors: createZeros(mesh.vertices) } : mesh,
    },
    adversarial: {
      points: interpolate(clean, adversarial),
      colors: computeColors(shifts),
      origins: clean,
      mesh: deformedMesh
        ? {
            ...mesh,
            vertices: interpolate(mesh.vertices, deformedMesh.vertices),
            colors: computeColors(deformedMesh.shifts),
          }
        : mesh,
    },
  };
}

/** Returns 1 for each point that `cloud` has in addition to all those of `other`, and otherwise 0. */
function markExtraPoints(cloud, other) {
  const [keys, otherKeys] = [cloud, other].map((points) => listPoints(points).map(String));
  const [keySet, otherKeySet] = [new Set(keys), new Set(otherKeys)];
  if (!otherKeys.every((key) => keySet.has(key))) return createZeros(cloud);
  return keys.map((key) => Number(!otherKeySet.has(key)));
}
