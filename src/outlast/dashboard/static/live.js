// Keeps a page current: fetches it again, and changes only what differs. So what the reader has
// opened, typed or selected stays as it is. It also makes a double click count once.
"use strict";

const LEAST_PAUSE_MS = 2000;
const PAUSE_PER_FETCH_MS = 10; // a page that is slow to make is asked for less often
const PATIENCE_MS = 15000;

const address = document.currentScript.dataset.address;
const button = document.getElementById("live");
let paused = false;

const keyOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function update(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  const isTheReaders = old.matches("input:not([type=hidden]), input[name=once], textarea");
  if (isTheReaders && old.name === fresh.name) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  updateChildren(old, fresh);
}

// Elements pair off by key. One that stays is not moved, since that would take its focus.
function updateChildren(old, fresh) {
  const spare = new Map();
  for (const child of old.children) {
    if (!spare.has(keyOf(child))) spare.set(keyOf(child), []);
    spare.get(keyOf(child)).push(child);
  }
  const pairs = [...fresh.childNodes].map((child) => [spare.get(keyOf(child))?.shift(), child]);
  for (const child of [...spare.values()].flat()) child.remove();

  let next = old.firstChild;
  const dropNext = () => {
    const dropped = next;
    next = next.nextSibling;
    dropped.remove();
  };
  for (let [kept, child] of pairs) {
    if (child.nodeType === Node.TEXT_NODE && next?.nodeType === Node.TEXT_NODE) kept = next;
    while (kept && next && next !== kept && next.nodeType === Node.TEXT_NODE) dropNext();
    if (kept && kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? child, next);
    if (kept) update(kept, child);
  }
  while (next) dropNext();
}

function show(state) {
  button.textContent = state;
  button.dataset.state = state;
  button.hidden = false;
}

// False once the page will change no more.
async function refresh() {
  const response = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (paused) return true;
  update(document.getElementById("content"), page.getElementById("content"));
  document.title = page.title;
  show("Live");
  return page.querySelector("script[data-address]") !== null;
}

async function tick() {
  const began = performance.now();
  try {
    if (!paused && !document.hidden && !(await refresh())) {
      button.hidden = true;
      return;
    }
  } catch {
    if (!paused) show("Out of date");
  }
  const tookMs = Math.min(performance.now() - began, PATIENCE_MS / PAUSE_PER_FETCH_MS);
  setTimeout(tick, Math.max(LEAST_PAUSE_MS, PAUSE_PER_FETCH_MS * tookMs));
}

// The second click may land on the next page, where another call's Approve has taken the place.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button[name=action]")) event.preventDefault();
});

if (address) {
  button.addEventListener("click", () => {
    paused = !paused;
    show(paused ? "Paused" : "Live");
  });
  show("Live");
  setTimeout(tick, LEAST_PAUSE_MS / 4); // soon, since an action's effect is often moments away
}
