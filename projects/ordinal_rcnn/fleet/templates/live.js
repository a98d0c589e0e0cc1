/* Keeps the parts marked data-live up to date, and sends marks without leaving the page. */
const toast = document.getElementById("toast");
const sentences = toast.dataset;
const MS = { tap: 700, undo: 1500, saving: 300, slow: 5000, answer: 30000, toast: 12000, refresh: 15000 };
const lastSeen = new Map();
let turn = 0;
let saving = false;
let tag = ""; /* the ETag of what is shown: while it holds, a refresh gets an empty 304 */

function say(text, undo) {
  toast.replaceChildren(Object.assign(document.createElement("span"), { textContent: text }));
  if (undo) toast.append(undo);
  toast.hidden = false;
  clearTimeout(say.timer);
  say.timer = setTimeout(() => (toast.hidden = !saving), MS.toast);
}

/* A form that must be seen first names its pictures, and waits until they have loaded. */
function updateButtons() {
  for (const form of document.querySelectorAll("[data-mark]")) {
    const pictures = form.matches(".seen-first") ? [...document.querySelectorAll(".doubts img")] : [];
    const isUnseen = pictures.some((image) => !(image.complete && image.naturalWidth));
    form.querySelector("button").disabled = saving || isUnseen || Boolean(form.resting);
  }
}
document.addEventListener("load", updateButtons, true);

/* What has just appeared under a finger must not take the second tap of a double tap. */
function rest(root) {
  for (const form of root.querySelectorAll("[data-mark]")) {
    const wake = () => {
      form.resting = null;
      updateButtons();
    };
    clearTimeout(form.resting);
    form.resting = setTimeout(wake, form.dataset.mark === "undo" ? MS.undo : MS.tap);
  }
  updateButtons();
}

/* The time is not in the page, which would then change at every refresh. */
function showAge() {
  const age = document.getElementById("age");
  if (!age) return;
  const time = Object.assign(document.createElement("time"), { dateTime: new Date().toISOString() });
  const [before, after] = sentences.age.split("{time}");
  age.replaceChildren(before, time, after);
  showTimes(age);
}

/* Returns whether the answer was shown. It is not if a later one is on its way. */
async function update(address, options) {
  const mine = ++turn;
  const headers = { Accept: "text/html" };
  if (tag && !options) headers["If-None-Match"] = tag;
  const request = new AbortController();
  const timer = setTimeout(() => request.abort(), MS.answer);
  let response, text;
  try {
    response = await fetch(address, { headers, signal: request.signal, ...options });
    text = await response.text();
  } finally {
    clearTimeout(timer);
  }
  if (response.status === 304) return showAge();
  if (response.status === 401) location.reload();
  const page = new DOMParser().parseFromString(text, "text/html");
  if (!response.ok) throw new Error(page.getElementById("problem")?.textContent ?? "");
  if (mine !== turn) return false;
  tag = response.headers.get("ETag");
  showAge();
  for (const fresh of page.querySelectorAll("[data-live]")) {
    const shown = document.getElementById(fresh.id);
    if (!shown || lastSeen.get(fresh.id) === fresh.innerHTML) continue;
    lastSeen.set(fresh.id, fresh.innerHTML);
    showTimes(fresh);
    shown.replaceChildren(...fresh.childNodes);
    if ("top" in shown.dataset) scrollTo(0, 0);
    rest(shown);
  }
  return true;
}

function refresh() {
  return update(location.href).catch(() => saving || say(sentences.stale));
}

function keepFresh() {
  setInterval(() => document.hidden || !viewer.hidden || saving || refresh(), MS.refresh);
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
}

/* The same form with its `data-undo` fields, which takes the mark back. */
function undoFor(form) {
  const undo = form.cloneNode(true);
  for (const [name, value] of new URLSearchParams(form.dataset.undo)) undo.elements[name].value = value;
  delete undo.dataset.done;
  undo.dataset.mark = "undo";
  undo.className = "";
  Object.assign(undo.querySelector("button"), { textContent: sentences.undo, className: "" });
  return undo;
}

function whyNotSaved(error) {
  if (error.name === "AbortError") return sentences.unanswered;
  if (error instanceof TypeError) return navigator.onLine ? sentences.unanswered : sentences.offline;
  return error.message ? fillIn(sentences.refused, { why: error.message }) : sentences.failed;
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.matches("[data-mark]")) return;
  event.preventDefault();
  const body = new URLSearchParams(new FormData(form));
  body.set("back", location.pathname + location.search);
  toast.hidden = true;
  saving = true;
  updateButtons();
  const timers = ["saving", "slow"].map((name) => setTimeout(() => say(sentences[name]), MS[name]));
  try {
    if (!(await update(form.action, { method: "POST", body }))) await refresh();
    toast.hidden = true;
    if (form.dataset.done) say(form.dataset.done, undoFor(form));
  } catch (error) {
    say(whyNotSaved(error));
    update(location.href).catch(() => {}); /* to show what is true now, if that can be had */
  } finally {
    timers.forEach(clearTimeout);
    saving = false;
    rest(document);
  }
});

showAge();
updateButtons();
addEventListener("pageshow", ({ persisted }) => persisted && refresh());
