// Builds the three.js objects of one view: its points, its mesh, displacement lines and lights.

import * as three from "../vendor/three.js";
import { interpolateColor } from "./color-map.js";

const SPRITE_PIXELS = 64;

/**
 * Returns an object for each layer. They are empty until `setGeometries`, and keep their materials.
 * @param {Side} side
 */
export function createLayers({ colors, mesh }) {
  const pointsMaterial = new three.PointsMaterial({
    size: Math.min(Math.max(4.4 / Math.sqrt(colors.length), 0.025), 0.2),
    map: createPointSprite(),
    alphaTest: 0.5,
    vertexColors: true,
  });
  // A mesh without colors is translucent and has no depth writes, so that it occludes no point.
  const meshStyle = mesh?.colors
    ? { vertexColors: true }
    : { color: 0xa9b6cc, forceSinglePass: true, transparent: true, opacity: 0.18, depthWrite: false };
  const meshMaterial = new three.MeshLambertMaterial({
    flatShading: true,
    side: three.DoubleSide,
    ...meshStyle,
  });
  return {
    points: new three.Points(undefined, pointsMaterial),
    mesh: new three.Mesh(undefined, meshMaterial),
    trails: new three.LineSegments(undefined, new three.LineBasicMaterial({ vertexColors: true })),
  };
}

/**
 * @param {ReturnType<typeof createLayers>} layers
 * @param {Side} side
 */
export function setGeometries(layers, { points, colors, origins, mesh }) {
  for (const { geometry } of Object.values(layers)) geometry.dispose();
  layers.points.geometry = createGeometry(points, colors);
  layers.mesh.geometry = mesh
    ? createGeometry(mesh.vertices, mesh.colors).setIndex(mesh.faces)
    : createGeometry([]);
  layers.trails.geometry = origins ? createTrailGeometry(origins, points, colors) : createGeometry([]);
}

export function createLights() {
  const keyLight = new three.DirectionalLight(0xffffff, 2);
  keyLight.position.set(-1, -2, 3);
  return [keyLight, new three.HemisphereLight(0xffffff, 0x8890a0, 1.2)];
}

function createTrailGeometry(origins, points, colorValues) {
  const endpoints = colorValues.flatMap((_, index) =>
    [origins, points].flatMap((positions) => positions.slice(3 * index, 3 * index + 3)),
  );
  return createGeometry(
    endpoints,
    colorValues.flatMap((colorValue) => [colorValue, colorValue]),
  );
}

function createGeometry(positions, colorValues) {
  const geometry = new three.BufferGeometry().setAttribute(
    "position",
    new three.Float32BufferAttribute(positions, 3),
  );
  if (!colorValues) return geometry;
  return geometry.setAttribute(
    "color",
    new three.Float32BufferAttribute(colorValues.flatMap(convertToLinearColor), 3),
  );
}

function convertToLinearColor(colorValue) {
  const [red, green, blue] = interpolateColor(colorValue);
  return new three.Color().setRGB(red, green, blue, three.SRGBColorSpace).toArray();
}

/** A shaded disk texture for each point, which is far cheaper than a sphere mesh. */
function createPointSprite() {
  const canvas = Object.assign(document.createElement("canvas"), {
    width: SPRITE_PIXELS,
    height: SPRITE_PIXELS,
  });
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.scale(SPRITE_PIXELS, SPRITE_PIXELS);
  context.fillStyle = context.createRadialGradient(0.35, 0.35, 0.1, 0.45, 0.45, 0.55);
  context.fillStyle.addColorStop(0, "#fff");
  context.fillStyle.addColorStop(1, "#999");
  context.arc(0.5, 0.5, 0.48, 0, 2 * Math.PI);
  context.fill();
  // With mipmaps, a sprite of a few pixels is rendered as a cross.
  return Object.assign(new three.CanvasTexture(canvas), {
    generateMipmaps: false,
    minFilter: three.LinearFilter,
  });
}
