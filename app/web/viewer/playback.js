// The controls that play a sequence, with each frame's label.

import { formatPercent } from "../formatting.js";
import { html, live, nothing } from "../vendor/lit-html.js";

const FRAMES_PER_SECOND = 15;

export class Playback {
  frameIndex = 0;
  /** @type {number | undefined} */
  #timer;

  /**
   * @param {number} frameCount
   * @param {() => void} onChange
   */
  constructor(frameCount, onChange) {
    this.frameCount = frameCount;
    this.onChange = onChange;
  }

  play() {
    this.#timer = setInterval(
      () => this.#seek((this.frameIndex + 1) % this.frameCount),
      1000 / FRAMES_PER_SECOND,
    );
  }

  pause() {
    clearInterval(this.#timer);
    this.#timer = undefined;
  }

  /** `predictions` and `titles` have an entry for each view. A frame is marked if it is not given `label`. */
  renderControls(predictions, titles, label) {
    const togglePlayback = () => {
      if (this.#timer) this.pause();
      else this.play();
      this.onChange();
    };
    const handleInput = ({ target }) => {
      this.pause();
      this.#seek(target.valueAsNumber);
    };
    return html`
      <div class="playback">
        <button @click=${togglePlayback}>${this.#timer ? "Pause" : "Play"}</button>
        <input type="range" aria-label="Frame" max=${this.frameCount - 1} .value=${live(String(this.frameIndex))} @input=${handleInput} />
        <span>frame ${this.frameIndex + 1} of ${this.frameCount}</span>
        ${Object.entries(titles).map(([side, title]) => this.#renderLabelStrip(title, predictions[side]?.frames, label))}
      </div>
    `;
  }

  #seek(frameIndex) {
    this.frameIndex = frameIndex;
    this.onChange();
  }

  #renderLabelStrip(title, frames, label) {
    if (!frames) return nothing;
    const current = frames[this.frameIndex];
    const wrongCount = frames.filter((frame) => frame.label !== label).length;
    const renderFrame = (frame, index) =>
      html`<i title=${frame.label} ?data-wrong=${frame.label !== label} ?data-current=${index === this.frameIndex}></i>`;
    return html`
      <span>${title}</span>
      <div class="strip" role="img" aria-label="${title}: ${wrongCount} of ${frames.length} frames misclassified">
        ${frames.map(renderFrame)}
      </div>
      <span>${current.label} ${formatPercent(current.confidence)}</span>
    `;
  }
}
