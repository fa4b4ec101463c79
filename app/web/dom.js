// Typed access to the document.

/**
 * Returns the first element that matches `selector`, and throws if there is none.
 * @param {string} selector
 * @param {ParentNode} parent
 */
export function getElement(selector, parent = document) {
  const element = parent.querySelector(selector);
  if (!(element instanceof HTMLElement)) throw new Error(`no element matches ${selector}`);
  return element;
}
