// The color map for displacement, which is the same as in the PNG preview.

const COLOR_STOPS = [
  [58, 110, 178],
  [140, 84, 178],
  [222, 58, 96],
  [250, 160, 40],
];

export const GRADIENT = `linear-gradient(to right, ${COLOR_STOPS.map((stop) => `rgb(${stop})`).join(", ")})`;

/**
 * Returns RGB in [0, 1] for a `fraction` of the maximum displacement.
 * @param {number} fraction
 */
export function interpolateColor(fraction) {
  const position = fraction * (COLOR_STOPS.length - 1);
  const lowerIndex = Math.min(Math.floor(position), COLOR_STOPS.length - 2);
  return COLOR_STOPS[lowerIndex].map(
    (low, channel) => (low + (COLOR_STOPS[lowerIndex + 1][channel] - low) * (position - lowerIndex)) / 255,
  );
}
