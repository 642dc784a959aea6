// How every form is sent: once, on purpose, and with today's CSRF token.
const RESEND_AFTER = 10_000;
const sentAt = new WeakMap();

export const cookie = (name) => document.cookie.match(`(?:^|; )${name}=([^;]*)`)?.[1];

// On Back, a browser would put old values beside fresh hidden fields, and so save over what nobody has seen.
for (const form of document.querySelectorAll("#console form[method=post]")) form.autocomplete = "off";

// A double click's second half may land on the next page, where another button has come under the pointer.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("form[method=post] button")) event.preventDefault();
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post" || event.defaultPrevented) return;
  const isOnItsWay = Date.now() - (sentAt.get(form) ?? 0) < RESEND_AFTER;
  if (isOnItsWay || (form.dataset.confirm && !confirm(form.dataset.confirm))) event.preventDefault();
  else sentAt.set(form, Date.now());
});

// A login in another tab replaces the token.
document.addEventListener("formdata", ({ formData }) => {
  const token = cookie("csrftoken");
  if (token && formData.has("csrfmiddlewaretoken")) formData.set("csrfmiddlewaretoken", token);
});

document.addEventListener("change", (event) => {
  if (event.target.matches("[data-filters] :is(select, [type=checkbox])")) event.target.form.requestSubmit();
});

// Unfold hides the page until its scripts have run, by when the browser may have given up on `autofocus`.
requestAnimationFrame(() => document.querySelector("[autofocus]")?.focus({ preventScroll: true }));
