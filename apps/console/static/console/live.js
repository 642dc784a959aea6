// Keeps a page current. It asks for the same page again, and swaps each [data-live] part that the server changed.
// That goes on while some part has [data-poll]. A [data-pick] link changes the address, and then does the same.
import { hasDraft } from "./drafts.js";
import { colour } from "./yaml.js";

const PAUSE = 1500;
const REACTION_TIME = 1000;
const served = new Map();
let timer;
let latest = 0;

// Forms carry a token that differs in every answer.
const essence = (part) => part.outerHTML.replace(/name="(csrfmiddlewaretoken|once)" value="\w+"/g, "");

function decorate(root) {
  for (const block of root.querySelectorAll("[data-yaml]")) {
    block.replaceChildren(...block.textContent.split(/(?<=\n)/).flatMap(colour));
  }
}

function isInUse(part) {
  const selection = getSelection();
  const hasSelection = !selection.isCollapsed && part.contains(selection.anchorNode);
  // A new question must not slide under a pointer that is about to approve the old one.
  return hasSelection || hasDraft(part) || part.querySelector(":active, :is(select, input, textarea):focus, .question form:hover");
}

// A click that was meant for a button that has gone must not reach one that takes its place.
function guardButtons(part, fresh) {
  const had = new Set([...part.querySelectorAll("form")].map((form) => form.action));
  for (const button of fresh.querySelectorAll("form button:enabled")) {
    if (had.has(button.form.action)) continue;
    button.disabled = true;
    setTimeout(() => (button.disabled = false), REACTION_TIME);
  }
  const gone = !fresh.querySelector("[data-keeps-place]") && part.querySelector("[data-keeps-place]");
  if (gone) fresh.querySelector("#actions").append(Object.assign(gone.cloneNode(true), { disabled: true }));
}

function swap(part, fresh) {
  served.set(part.id, essence(fresh));
  for (const open of part.querySelectorAll("details[open]")) fresh.querySelector(`#${open.id}`)?.toggleAttribute("open", true);
  const scrolled = (root) => [root, ...root.querySelectorAll("pre")];
  const places = scrolled(part).map((each) => [each.scrollLeft, each.scrollTop]);
  const focused = part.contains(document.activeElement) && document.activeElement.getAttribute("href");
  decorate(fresh);
  guardButtons(part, fresh);
  part.replaceWith(fresh);
  scrolled(fresh).forEach((each, index) => each.scrollTo(...(places[index] ?? [0, 0])));
  if (focused) fresh.querySelector(`[href="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
}

export async function refresh({ picked = false } = {}) {
  clearTimeout(timer);
  const turn = ++latest;
  const began = performance.now();
  let isBehind = false;
  const response = await fetch(location.href).catch(() => null);
  const html = response?.ok ? await response.text().catch(() => null) : null;
  if (turn !== latest) return;
  if (response?.redirected) return location.reload(); // the session has ended
  document.getElementById("offline").hidden = html !== null;
  for (const fresh of new DOMParser().parseFromString(html ?? "", "text/html").querySelectorAll("[data-live]")) {
    const part = document.getElementById(fresh.id);
    if (served.get(fresh.id) === essence(fresh)) continue;
    if (!picked && isInUse(part)) isBehind = true;
    else swap(part, fresh);
  }
  // A page that is slow to make is asked for less often.
  schedule(PAUSE + 4 * (performance.now() - began), isBehind);
}

function schedule(pause, isBehind = false) {
  if (!document.hidden && (isBehind || document.querySelector("[data-poll]"))) timer = setTimeout(refresh, pause);
}

for (const part of document.querySelectorAll("[data-live]")) served.set(part.id, essence(part));
decorate(document);
const current = document.querySelector("#waterfall [aria-current]");
current?.parentElement.scrollTo(0, current.offsetTop - current.parentElement.clientHeight / 2);
schedule(PAUSE / 3);

document.addEventListener("visibilitychange", () => {
  clearTimeout(timer);
  schedule(0);
});

document.addEventListener("click", (event) => {
  const link = event.target.closest("[data-pick]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.replaceState(null, "", link.getAttribute("href"));
  // On a small screen, what was picked would be shown out of sight.
  const details = document.getElementById("node");
  if (details.getBoundingClientRect().top > innerHeight - 80) details.scrollIntoView({ block: "center" });
  refresh({ picked: true });
});
