// A textarea over a coloured copy of its text. The server reviews the text as it changes, and its findings mark lines.
import { colour } from "./yaml.js";

const form = document.getElementById("editor");
const text = form.elements.text;
const lines = form.querySelector(".lines");
const review = document.getElementById("review");
const replay = document.getElementById("replay");
let timer;
let latest = 0;

function paint() {
  const rows = text.value.split("\n").map((line) => {
    const row = document.createElement("div");
    row.append(...colour(line));
    return row;
  });
  for (const { dataset } of review.querySelectorAll("[data-line]")) rows[dataset.line - 1]?.classList.add(dataset.severity);
  lines.replaceChildren(...rows);
}

async function ask(url) {
  const body = new URLSearchParams(new FormData(form));
  body.delete("once"); // asking is not saving
  const response = await fetch(url, { method: "POST", body }).catch(() => null);
  const html = response?.ok && !response.redirected ? await response.text() : null;
  document.getElementById("offline").hidden = html !== null;
  return html;
}

async function check() {
  const turn = ++latest;
  const html = await ask(form.dataset.review);
  if (turn !== latest) return;
  if (html !== null) review.innerHTML = html;
  paint();
}

form.querySelector("[data-replay]")?.addEventListener("click", async ({ currentTarget: button }) => {
  const replayed = text.value;
  button.disabled = true;
  replay.innerHTML = '<p class="notice is-running">Replaying the latest runs…</p>';
  const html = await ask(button.dataset.replay);
  replay.innerHTML = text.value === replayed ? (html ?? "") : "";
  button.disabled = false;
});

text.addEventListener("input", () => {
  replay.replaceChildren(); // it spoke of another text
  paint();
  clearTimeout(timer);
  timer = setTimeout(check, 350);
});

text.addEventListener("keydown", (event) => {
  if ((event.ctrlKey || event.metaKey) && event.key === "s") {
    event.preventDefault();
    if (!event.repeat) form.requestSubmit();
  } else if (event.key === "Enter" && !event.isComposing) {
    event.preventDefault();
    const line = text.value.slice(0, text.selectionStart).split("\n").at(-1);
    // Unlike setting the value, this keeps the browser's undo.
    document.execCommand("insertText", false, `\n${line.match(/^[ -]*/)[0].replaceAll("-", " ")}`);
  }
});

review.addEventListener("click", (event) => {
  const number = event.target.closest("[data-line]")?.dataset.line;
  if (!number) return;
  const end = text.value.split("\n", number).join("\n").length;
  text.focus({ preventScroll: true });
  text.setSelectionRange(end, end);
  lines.children[number - 1]?.scrollIntoView({ block: "nearest" });
});

paint();
if (text.value !== text.defaultValue) check(); // a draft has been restored
if (!document.querySelector(".conflict")) lines.querySelector(".malformed, .unsound")?.scrollIntoView({ block: "center" });
