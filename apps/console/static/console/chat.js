// Sends a message without leaving the page, and keeps the latest words in view unless the reader has scrolled up.
import { cookie } from "./forms.js";
import { refresh } from "./live.js";

const NEAR_THE_END = 80;
const page = document.scrollingElement;
const form = document.querySelector(".composer");
let isFollowing = true;
let lastTop = 0;
let sending = Promise.resolve();

async function send() {
  const box = form.elements.text;
  const body = new URLSearchParams(new FormData(form));
  const text = box.value;
  if (!text) return;
  const response = await fetch(form.action, { method: "POST", body }).catch(() => null);
  document.getElementById("unsent").hidden = response !== null;
  if (!response) return;
  // It was refused. Sent in the ordinary way, it leads to the page that says why, or to the login.
  if (cookie("ctxmesh_done") !== body.get("once")) return form.submit();
  if (box.value.startsWith(text)) box.value = box.value.slice(text.length); // more may have been typed meanwhile
  box.dispatchEvent(new Event("input", { bubbles: true }));
  refresh();
}

form?.addEventListener("submit", (event) => {
  event.preventDefault();
  form.elements.text.focus({ preventScroll: true });
  isFollowing = true;
  sending = sending.then(send);
});

// The box keeps the focus, and a phone its keyboard.
form?.querySelector("button").addEventListener("mousedown", (event) => event.preventDefault());

addEventListener("scroll", () => {
  if (page.scrollHeight - page.scrollTop - page.clientHeight < NEAR_THE_END) isFollowing = true;
  else if (page.scrollTop < lastTop) isFollowing = false;
  lastTop = page.scrollTop;
});

new ResizeObserver(() => isFollowing && scrollTo(0, page.scrollHeight)).observe(document.querySelector(".transcript"));
