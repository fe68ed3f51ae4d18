// Keeps the page true: each [data-live] element follows the server's, and each visible
// img[data-source] shows its camera now. A page that cannot be refreshed says so.
const PERIOD_MS = 2000;
const PATIENCE_MS = 8000;
const AIMING_MS = 1500;

let pointedAt = -Infinity;
addEventListener("pointermove", () => (pointedAt = performance.now()));
addEventListener("pointerdown", () => (pointedAt = performance.now()));

// Changes `old` in place to match `fresh`, so that pictures do not blink and focus is not lost.
function patch(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old.dataset.source && old.dataset.source === fresh.dataset.source) return;
  for (const { name } of [...old.attributes]) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const spare = [...old.childNodes];
  const children = [...fresh.childNodes].map((child) => {
    const index = spare.findIndex((node) => node.nodeName === child.nodeName && node.id === child.id);
    if (index < 0) return document.importNode(child, true);
    const [kept] = spare.splice(index, 1);
    patch(kept, child);
    return kept;
  });
  const isSame = !spare.length && children.every((child, index) => child === old.childNodes[index]);
  // Nothing jumps away from under a pointer that is about to click it.
  const isAiming = old.matches(":hover") && performance.now() - pointedAt < AIMING_MS;
  if (!isSame && !isAiming) old.replaceChildren(...children);
}

async function refreshPage() {
  const source = document.querySelector("link[rel=alternate]")?.href ?? location.href;
  const response = await fetch(source, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (response.redirected) return location.reload(); // The session has ended.
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const focused = document.activeElement;
  for (const old of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(old.id);
    if (fresh) patch(old, fresh);
  }
  focused.focus({ preventScroll: true });
  document.title = page.title;
}

function refreshPictures() {
  for (const image of document.querySelectorAll("img[data-source]")) {
    const { top, bottom } = image.getBoundingClientRect();
    if (image.complete && bottom > 0 && top < innerHeight) {
      image.src = `${image.dataset.source}&at=${Date.now()}`;
    }
  }
}

function showStale(isStale) {
  document.body.classList.toggle("stale", isStale);
  document.getElementById("stale").hidden = !isStale;
}

while (true) {
  await new Promise((wake) => setTimeout(wake, PERIOD_MS));
  try {
    await refreshPage();
    if (!document.hidden) refreshPictures(); // A hidden tab still counts alerts in its title.
    showStale(false);
  } catch {
    showStale(true);
  }
}
