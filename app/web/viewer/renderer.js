// Renders two canvases with one shared camera, only when something changes.

import * as three from "../vendor/three.js";
import { createLayers, createLights, setGeometries } from "./objects.js";

const BACKGROUND_COLOR = 0xf5f6f9;
const FIELD_OF_VIEW = 26;
const INITIAL_CAMERA_OFFSET = new three.Vector3(2.4, -3.9, 1.65);
// Device pixels per CSS pixel: native on high-DPI screens, and antialiasing on the others.
const OVERSAMPLING = 2;
const ROTATION_STEP = Math.PI / 18;
const ZOOM_STEP = 0.85;

export class PairRenderer {
  #camera = new three.PerspectiveCamera(FIELD_OF_VIEW, 1, 0.05, 100);
  #target = new three.Vector3();
  #views;
  #resizeObserver = new ResizeObserver(() => this.#resize());
  #frameRequest = 0;

  /**
   * @param {Record<keyof Frame, HTMLCanvasElement>} canvases
   * @param {Frame} frame
   * @param {Record<string, boolean>} visibleLayers
   */
  constructor(canvases, frame, visibleLayers) {
    this.#camera.up.set(0, 0, 1);
    new three.Box3().setFromArray(frame.clean.points).getCenter(this.#target);
    this.#camera.position.addVectors(INITIAL_CAMERA_OFFSET, this.#target);
    this.#views = Object.entries(canvases).map(([side, canvas]) => {
      const renderer = new three.WebGLRenderer({ canvas });
      const layers = createLayers(frame[side]);
      const fog = new three.Fog(BACKGROUND_COLOR);
      const world = Object.assign(new three.Scene(), { background: new three.Color(BACKGROUND_COLOR), fog });
      world.add(...Object.values(layers), ...createLights());
      this.#resizeObserver.observe(canvas);
      return { side, canvas, renderer, world, fog, layers, controls: this.#createControls(canvas) };
    });
    this.setFrame(frame, visibleLayers);
  }

  /**
   * @param {Frame} frame
   * @param {Record<string, boolean>} visibleLayers
   */
  setFrame(frame, visibleLayers) {
    for (const { side, layers } of this.#views) {
      setGeometries(layers, frame[side]);
      for (const [name, object] of Object.entries(layers)) object.visible = visibleLayers[name];
    }
    this.#redraw();
  }

  reset() {
    this.#views[0].controls.reset();
  }

  dispose() {
    cancelAnimationFrame(this.#frameRequest);
    this.#resizeObserver.disconnect();
    for (const { renderer, controls } of this.#views) {
      controls.dispose();
      renderer.dispose();
      renderer.forceContextLoss(); // browsers limit the number of WebGL contexts
    }
  }

  #createControls(canvas) {
    const controls = new three.OrbitControls(this.#camera, canvas);
    Object.assign(controls, { target: this.#target, minDistance: 0.3, maxDistance: 20 });
    controls.update();
    controls.saveState();
    controls.addEventListener("change", () => this.#redraw());
    // Until the canvas has focus, wheel and touch events scroll the page.
    const setInteractive = (isInteractive) => {
      controls.enableZoom = isInteractive;
      canvas.style.touchAction = isInteractive ? "none" : "pan-y";
    };
    setInteractive(false);
    canvas.addEventListener("focus", () => setInteractive(true));
    canvas.addEventListener("blur", () => setInteractive(false));
    canvas.addEventListener("keydown", (event) => handleCameraKey(controls, event));
    canvas.addEventListener("webglcontextrestored", () => this.#redraw());
    return controls;
  }

  #resize() {
    const { clientWidth: width, clientHeight: height } = this.#views[0].canvas;
    if (!width || !height) return;
    this.#camera.aspect = width / height;
    this.#camera.updateProjectionMatrix();
    for (const { renderer } of this.#views) renderer.setDrawingBufferSize(width, height, OVERSAMPLING);
    this.#draw();
  }

  #redraw() {
    cancelAnimationFrame(this.#frameRequest);
    this.#frameRequest = requestAnimationFrame(() => this.#draw());
  }

  #draw() {
    const distance = this.#camera.position.distanceTo(this.#target);
    for (const { renderer, world, fog } of this.#views) {
      // Fog gives a depth cue in a static image.
      Object.assign(fog, { near: distance - 0.8, far: distance + 2.4 });
      renderer.render(world, this.#camera);
    }
  }
}

function handleCameraKey(controls, event) {
  const moveCamera = {
    ArrowLeft: () => controls.rotateLeft(-ROTATION_STEP),
    ArrowRight: () => controls.rotateLeft(ROTATION_STEP),
    ArrowUp: () => controls.rotateUp(-ROTATION_STEP),
    ArrowDown: () => controls.rotateUp(ROTATION_STEP),
    "+": () => controls.dollyIn(ZOOM_STEP),
    "=": () => controls.dollyIn(ZOOM_STEP),
    "-": () => controls.dollyOut(ZOOM_STEP),
    0: () => controls.reset(),
  }[event.key];
  if (!moveCamera || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  moveCamera();
}
