// <shape-pair>: a clean and a changed cloud, mesh or sequence side by side. Set `content` before attaching it.

import { showError } from "../alerts.js";
import { sendRequest } from "../api.js";
import { formatNumber, formatQuantity } from "../formatting.js";
import { renderCheckbox } from "../forms/controls.js";
import { html, nothing, render } from "../vendor/lit-html.js";
import { GRADIENT } from "./color-map.js";
import { buildFrame, findMaxShift, loadSequence } from "./frames.js";
import { Playback } from "./playback.js";

class ShapePair extends HTMLElement {
  /**
   * The API's `scene` and its `basePath`; and `titles`, `captions` and `predictions`, each by view.
   * @type {ApiDocument}
   */
  content = {};
  /** @type {ApiDocument[]} One scene, or one for each frame of a sequence. */
  #scenes = [];
  #maxShift = 0;
  #deformation = 1;
  #visibleLayers = { points: true, mesh: true, trails: false };
  #connection = new AbortController();
  /** @type {import("./renderer.js").PairRenderer | undefined} */
  #renderer;
  /** @type {Playback | undefined} */
  #playback;
  #previewUrl = "";

  connectedCallback() {
    this.#start().catch(showError);
  }

  disconnectedCallback() {
    this.#connection.abort();
    this.#playback?.pause();
    this.#renderer?.dispose();
    URL.revokeObjectURL(this.#previewUrl);
  }

  async #start() {
    const { basePath, scene } = this.content;
    const { signal } = this.#connection;
    this.#visibleLayers.points = !scene.adversarial_mesh;
    this.#setScenes([scene]);
    const frame = this.#update();
    const [clean, adversarial] = this.querySelectorAll("canvas");
    // `PairRenderer` reuses these contexts, and antialiases by oversampling.
    if (![clean, adversarial].every((canvas) => canvas.getContext("webgl2", { antialias: false }))) {
      return this.#showPreview();
    }
    // three.js is most of the page's download size, so it is imported lazily.
    const { PairRenderer } = await import("./renderer.js");
    signal.throwIfAborted();
    this.#renderer = new PairRenderer({ clean, adversarial }, frame, this.#visibleLayers);
    if (!scene.sample.input.frames) return;
    this.#setScenes(await loadSequence(basePath, scene, signal));
    this.#playback = new Playback(this.#scenes.length, () => this.#update());
    if (!matchMedia("(prefers-reduced-motion: reduce)").matches) this.#playback.play();
    this.#update();
  }

  #setScenes(scenes) {
    this.#scenes = scenes;
    this.#maxShift = findMaxShift(scenes);
  }

  /** Draws the current frame and its controls, and returns the frame. */
  #update() {
    const frame = buildFrame(
      this.#scenes[this.#playback?.frameIndex ?? 0],
      this.#maxShift,
      this.#deformation,
    );
    this.#renderer?.setFrame(frame, this.#visibleLayers);
    render(this.#renderViews(frame), this);
    return frame;
  }

  #renderViews(frame) {
    const { scene, titles, captions, predictions } = this.content;
    const renderView = ([side, title]) => html`
      <figure class=${side}>
        <figcaption>${title}</figcaption>
        <canvas
          tabindex="0"
          role="application"
          aria-label="${title} ${scene.adversarial_mesh ? "mesh" : "cloud"} in 3D"
          aria-describedby="camera-controls"
        ></canvas>
        ${captions[side]}
      </figure>
    `;
    return html`
      <div class="views">${Object.entries(titles).map(renderView)}</div>
      ${this.#playback?.renderControls(predictions, titles, scene.sample.label)}
      <div class="toolbar">
        <div class="actions">
          ${scene.mesh ? this.#renderLayerToggle("mesh", scene.mesh.simplified ? "Mesh, simplified" : "Mesh") : nothing}
          ${scene.adversarial_mesh ? this.#renderLayerToggle("points", "Points") : nothing}
          ${scene.shifts ? this.#renderLayerToggle("trails", "Trails") : nothing}
          ${scene.adversarial_mesh ? this.#renderDeformationSlider() : nothing}
          <button @click=${() => this.#renderer?.reset()}>Reset view</button>
        </div>
        ${renderLegend(frame, this.#maxShift)}
      </div>
      <p id="camera-controls" class="note">
        Drag or use the arrow keys to turn both views. Once one has focus, scroll or press + and − to zoom.
      </p>
    `;
  }

  #renderLayerToggle(layer, label) {
    const onChange = (isVisible) => {
      this.#visibleLayers[layer] = isVisible;
      this.#update();
    };
    return renderCheckbox({ id: `show-${layer}`, label, value: this.#visibleLayers[layer], onChange });
  }

  #renderDeformationSlider() {
    const handleInput = ({ target }) => {
      this.#deformation = target.valueAsNumber;
      this.#update();
    };
    return html`
      <label class="slider">Deformation <input type="range" max="1" step="0.05" value="1" @input=${handleInput} /></label>
    `;
  }

  async #showPreview() {
    const { basePath, captions } = this.content;
    this.#previewUrl = URL.createObjectURL(await (await sendRequest(`${basePath}/preview.png`)).blob());
    render(
      html`
        <figure class="example">
          <img src=${this.#previewUrl} alt="The clean and the adversarial cloud" />
          <small>This browser has no WebGL, so the shapes cannot be turned.</small>
        </figure>
        <div class="views"><div>${captions.clean}</div><div>${captions.adversarial}</div></div>
      `,
      this,
    );
  }
}

/** @param {Frame} frame */
function renderLegend({ clean, adversarial }, maxShift) {
  if (maxShift) {
    return html`
      <p class="scale">
        Distance moved, on the unit sphere
        <span>0 <i .style=${`background: ${GRADIENT}`}></i> ${formatNumber(maxShift)}</span>
      </p>
    `;
  }
  if (![...clean.colors, ...adversarial.colors].some(Boolean)) return nothing;
  const difference = adversarial.colors.length - clean.colors.length;
  const change = `${formatQuantity(Math.abs(difference), "point")} ${difference > 0 ? "added" : "dropped"}`;
  return html`<p class="scale">In orange: the ${change}</p>`;
}

customElements.define("shape-pair", ShapePair);
