// Runs the view that the URL's fragment names, and restores the scroll position of each history entry.

import { clearAlert } from "./alerts.js";
import { buildUrl } from "./api.js";
import { getElement } from "./dom.js";
import { renderMessage } from "./formatting.js";
import { html, keyed, render } from "./vendor/lit-html.js";

/** @typedef {(context: ViewContext) => Promise<void>} View */

const main = getElement("main");
/** @type {{pattern: RegExp, view: View, section: string}[]} */
let routes = [];
let viewController = new AbortController();
// Where `sessionStorage` holds the scroll position of the history entry that is shown. Null while one loads.
/** @type {string | null} */
let scrollStorageKey = null;

/** @param {[path: string, view: View, section: string][]} routeTable */
export function startRouter(routeTable) {
  routes = routeTable.map(([path, view, section]) => ({
    pattern: new RegExp(`^${path.replaceAll(/:(\w+)/g, "(?<$1>\\w[\\w.@-]*)")}$`),
    view,
    section,
  }));
  // The browser would restore the position before the view has loaded its content.
  history.scrollRestoration = "manual";
  addEventListener("pagehide", saveScrollPosition);
  addEventListener("hashchange", () => {
    saveScrollPosition();
    scrollStorageKey = null;
    main.focus({ preventScroll: true });
    refreshView();
  });
  refreshView();
}

/** @param {string} link */
export function navigate(link) {
  location.hash = link;
}

/** Sets the URL's query, without running the view again or adding a history entry. */
export function replaceQuery(query) {
  history.replaceState(history.state, "", buildUrl(location.hash.split("?")[0] || "#/", query));
}

/** Aborts the current view, and runs the view for the current URL. */
export async function refreshView() {
  viewController.abort();
  viewController = new AbortController();
  const { signal } = viewController;
  const fragment = location.hash.slice(1) || "/";
  const [path, search] = fragment.split("?");
  const route = routes.find(({ pattern }) => pattern.test(path));
  clearAlert();
  for (const link of document.querySelectorAll(".masthead nav a")) {
    link.ariaCurrent = link.getAttribute("href") === route?.section ? "true" : null;
  }

  function show(title, content) {
    if (signal.aborted) return;
    document.title = `${title} · Pointproof`;
    main.ariaBusy = null;
    render(keyed(fragment, content), main);
    if (!scrollStorageKey) restoreScrollPosition();
  }

  main.ariaBusy = "true";
  try {
    if (!route) throw new Error("there is no page at this address");
    const query = Object.fromEntries(new URLSearchParams(search));
    await route.view({ path, params: route.pattern.exec(path)?.groups ?? {}, query, signal, show });
  } catch (error) {
    show("Cannot be shown", renderErrorPage(error));
    // Abort the view's other requests, each of which would prompt for a key again after a 401.
    if (!signal.aborted) viewController.abort();
  }
}

function saveScrollPosition() {
  if (scrollStorageKey) sessionStorage.setItem(scrollStorageKey, String(scrollY));
}

function restoreScrollPosition() {
  if (!history.state) history.replaceState({ entryId: Math.random() }, "");
  scrollStorageKey = `pointproof-scroll-${history.state.entryId}`;
  scrollTo(0, Number(sessionStorage.getItem(scrollStorageKey)));
}

const renderErrorPage = (error) => html`
  <h1>This cannot be shown</h1>
  <p class="problem" role="alert">${renderMessage(error.message)}</p>
  <p class="actions"><button @click=${refreshView}>Try again</button> <a href="#/">Start an attack</a></p>
`;
