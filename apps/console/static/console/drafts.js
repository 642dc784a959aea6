// Keeps what is typed into a form, for as long as the tab lives, until the server says that the form was carried out.
// So a draft outlasts a reload, Back, a refusal, a new login and a server that is away.
import { cookie } from "./forms.js";

const { user, address } = document.getElementById("console").dataset;
const PREFIX = "ctxmesh draft ";
const MINE = `${PREFIX}${user} `;
const TEXT = "textarea, input:is(:not([type]), [type=text])";
const BELONGINGS = "[name=once], [data-drafted]"; // hidden fields that go with the text, as its base revision does

const takesDrafts = (form) => form?.method === "post" && form.querySelector(TEXT);
const occasionOf = ({ elements }) => (elements.question ?? elements.visit)?.value ?? ""; // a run asks, or waits, many times
const keyOf = (form) => `${MINE}${new URL(form.action).pathname} ${occasionOf(form)}`;
const keysOf = (prefix) => Object.keys(sessionStorage).filter((key) => key.startsWith(prefix));
const load = (key) => JSON.parse(sessionStorage.getItem(key));
const valueOf = (field) => (field.type === "checkbox" ? "checked" : "value");
const controlsOf = (form) => [...form.querySelectorAll(`${TEXT}, select, [type=checkbox]`)];

function isChanged(field) {
  if (field.type === "checkbox") return field.checked !== field.defaultChecked;
  if (field.options) return field.selectedIndex !== Math.max(0, [...field.options].findIndex((each) => each.defaultSelected));
  return field.value !== field.defaultValue;
}

export const hasDraft = (part) => controlsOf(part).some(isChanged);

function keep(form) {
  sessionStorage.removeItem(keyOf(form));
  if (!hasDraft(form) && !("refused" in form.dataset)) return;
  const fields = [...controlsOf(form), ...form.querySelectorAll(BELONGINGS)];
  const values = Object.fromEntries(fields.map((field) => [field.name, field[valueOf(field)]]));
  const texts = [...form.querySelectorAll(TEXT)].map((field) => field.value).filter(Boolean);
  try {
    sessionStorage.setItem(keyOf(form), JSON.stringify({ page: location.pathname, values, texts }));
  } catch {
    // The tab's storage is full. The form itself still works.
  }
}

function restore(form, { values }) {
  const fill = (fields) => fields.forEach((field) => field.name in values && (field[valueOf(field)] = values[field.name]));
  fill(controlsOf(form));
  // A form that was refused has come back with newer hidden fields, and its page says why it is not empty.
  if ("refused" in form.dataset || !hasDraft(form)) return keep(form);
  fill(form.querySelectorAll(BELONGINGS));
  if (form.querySelector("textarea")) form.before(notice("restored-draft", keyOf(form)));
}

function notice(template, key, texts = []) {
  const element = document.getElementById(template).content.firstElementChild.cloneNode(true);
  element.append(...texts.map((text) => Object.assign(document.createElement("pre"), { className: "payload", textContent: text })));
  element.querySelector("button").addEventListener("click", () => {
    sessionStorage.removeItem(key);
    location.reload();
  });
  return element;
}

// The answer to a POST takes the address of the form's page, so that a reload sends nothing again.
if (address) history.replaceState(null, "", address);

const forms = new Map([...document.forms].filter(takesDrafts).map((form) => [keyOf(form), form]));
for (const key of keysOf(MINE)) {
  const draft = load(key);
  const form = forms.get(key);
  if (draft.values.once === cookie("ctxmesh_done")) sessionStorage.removeItem(key);
  else if (form) restore(form, draft);
  else if (!form && draft.page === location.pathname) document.getElementById("console").prepend(notice("orphaned-draft", key, draft.texts));
}

document.addEventListener("input", ({ target: { form } }) => {
  if (!form?.elements.once) return;
  // Other contents make another submission, and no repeat of the last.
  form.elements.once.value = crypto.getRandomValues(new BigUint64Array(2)).join("");
  if (takesDrafts(form)) keep(form);
});

document.addEventListener("click", ({ target }) => {
  const form = target.closest("[data-discards]")?.closest("form");
  if (form) sessionStorage.removeItem(keyOf(form));
});

document.addEventListener("submit", ({ target: form }) => {
  if (form.id === "logout-form") keysOf(PREFIX).forEach((key) => sessionStorage.removeItem(key));
});
