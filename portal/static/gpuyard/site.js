// Small behaviours that every page shares.

import { forgetDrafts } from "./draft.js";
import { takeTurn } from "./pace.js";
import "./sending.js";

document.addEventListener("click", ({ target }) => {
  if (target.closest("[data-theme-switch]")) {
    const page = document.documentElement.dataset;
    page.bsTheme = page.bsTheme === "dark" ? "light" : "dark";
    localStorage.setItem("theme", page.bsTheme);
    document.dispatchEvent(new Event("themechange"));
  }
  const copy = target.closest("[data-copy]");
  if (copy) {
    document.querySelector(copy.dataset.copy).select();
    // navigator.clipboard does not exist on a plain http:// address.
    if (document.execCommand("copy")) copy.textContent = "Copied";
  }
});

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm ?? event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
  if (event.target.matches(".account-nav form")) forgetDrafts();
});

// Notes save themselves, so a request that came to nothing must not leave "Saved." standing.
document.addEventListener("htmx:afterRequest", ({ target, detail: { xhr } }) => {
  if (target.id !== "notes" || xhr.status === 200) return;
  const isSignedOut = [204, 403].includes(xhr.status);
  const why = isSignedOut ? "Copy your text, and sign in again." : "The portal did not answer.";
  document.getElementById("noted").textContent = `Not saved. ${why}`;
});

// Arrows and letters change a closed list at every step on the way, so they wait for Enter.
const FILTER = "[data-submit-on-change] select";
let stepping = false;
document.addEventListener("keydown", (event) => {
  if (!event.target.matches(FILTER)) return;
  stepping = !["Enter", " ", "Tab"].includes(event.key) && !event.altKey;
  if (event.key === "Enter" && "stepped" in event.target.dataset) {
    event.preventDefault();
    applyFilter(event.target);
  }
});
for (const name of ["keyup", "pointerdown", "focusout"]) document.addEventListener(name, () => (stepping = false));
document.addEventListener("change", ({ target }) => {
  if (!target.matches(FILTER)) return;
  if (stepping) target.dataset.stepped = "";
  else applyFilter(target);
});

function applyFilter(select) {
  sessionStorage.setItem("filter", select.name);
  select.form.requestSubmit();
}
const applied = sessionStorage.getItem("filter");
sessionStorage.removeItem("filter");
[...document.querySelectorAll(FILTER)].find(({ name }) => name === applied)?.focus({ preventScroll: true });

// A timed refresh gives way to whoever is selecting, clicking or tabbing through what it replaces.
let pointerIsDown = false;
document.addEventListener("pointerdown", () => (pointerIsDown = true));
for (const name of ["pointerup", "pointercancel", "contextmenu"]) {
  document.addEventListener(name, () => (pointerIsDown = false));
}

const isTimed = (element) => element.matches("[hx-get][hx-trigger^=every]");
const FOCUSABLE = "a[href], button, [tabindex]";
let refocus = null;
let scrolled = [];

document.addEventListener("htmx:beforeRequest", (event) => {
  if (isTimed(event.target) && (document.hidden || !takeTurn(event.target.id))) event.preventDefault();
});

document.addEventListener("htmx:beforeSwap", (event) => {
  const region = event.target;
  if (!isTimed(region) || event.detail.requestConfig.elt !== region) return;
  const others = region.getAttribute("hx-select-oob");
  const regions = [region, ...(others ? document.querySelectorAll(others) : [])];
  const selection = getSelection();
  const selected = !selection.isCollapsed && regions.some((r) => selection.containsNode(r, true));
  if (selected || pointerIsDown) event.detail.shouldSwap = false;
  scrolled = [...region.querySelectorAll("[data-keep-scroll]")].map(({ id, scrollLeft }) => [id, scrollLeft]);
  const focused = regions.find((each) => each.contains(document.activeElement));
  if (focused) {
    const place = [...focused.querySelectorAll(FOCUSABLE)].indexOf(document.activeElement);
    refocus = () => document.getElementById(focused.id)?.querySelectorAll(FOCUSABLE)[place];
  }
});

// To replace a list would close it under whoever is choosing from it.
document.addEventListener("htmx:oobBeforeSwap", ({ detail }) => {
  const { target, fragment } = detail;
  if (target.matches("[data-swap-if-changed]") && target.textContent === fragment.textContent) detail.shouldSwap = false;
});

document.addEventListener("htmx:afterSwap", () => {
  if (document.activeElement === document.body) refocus?.()?.focus({ preventScroll: true });
  refocus = null;
  for (const [id, left] of scrolled.splice(0)) document.getElementById(id)?.scrollTo({ left });
});

const offline = document.getElementById("offline");
document.addEventListener("htmx:sendError", () => (offline.hidden = false));
document.addEventListener("htmx:beforeOnLoad", ({ detail }) => {
  offline.hidden = detail.xhr.status < 500;
});
