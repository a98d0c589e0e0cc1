/* Keeps the parts marked data-live up to date, and sends marks without leaving the page. */
const toast = document.getElementById("toast");
const lastSeen = new Map();
let turn = 0;
let marking = 0;
let tag = ""; /* the ETag of what is shown: while it holds, a refresh gets an empty 304 */

function say(text, undo) {
  toast.replaceChildren(Object.assign(document.createElement("span"), { textContent: text }));
  if (undo) toast.append(undo);
  toast.hidden = false;
  clearTimeout(say.timer);
  say.timer = setTimeout(() => (toast.hidden = true), 12000);
}

/* The time is not in the page, which would then change at every refresh. */
function showAge() {
  const age = document.getElementById("age");
  if (!age) return;
  const time = Object.assign(document.createElement("time"), { dateTime: new Date().toISOString() });
  age.replaceChildren("As of ", time);
  showTimes(age);
}

async function update(address, options) {
  const mine = ++turn;
  const headers = { Accept: "text/html" };
  if (tag && !options) headers["If-None-Match"] = tag;
  const response = await fetch(address, { headers, ...options });
  if (response.status === 401) return location.reload();
  if (response.status === 304) return showAge();
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok) throw new Error(page.getElementById("problem")?.textContent ?? "");
  if (mine !== turn) return; /* a later answer is on its way */
  tag = response.headers.get("ETag");
  showAge();
  for (const fresh of page.querySelectorAll("[data-live]")) {
    if (lastSeen.get(fresh.id) === fresh.innerHTML) continue;
    lastSeen.set(fresh.id, fresh.innerHTML);
    showTimes(fresh);
    /* The lines have moved, so a second tap would land on another vehicle's button. */
    for (const button of fresh.querySelectorAll(".vehicles form button")) {
      button.disabled = true;
      setTimeout(() => (button.disabled = false), 700);
    }
    document.getElementById(fresh.id)?.replaceChildren(...fresh.childNodes);
  }
}

function refresh() {
  update(location.href).catch(() => say("No connection. This may be out of date."));
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.matches("[data-mark]")) return;
  event.preventDefault();
  const body = new URLSearchParams(new FormData(form, event.submitter));
  const vehicle = form.closest("li")?.querySelector("b").textContent;
  body.set("back", location.pathname + location.search);
  toast.hidden = true;
  marking += 1;
  try {
    await update(form.action, { method: "POST", body });
    if (vehicle && body.get("washed") === "yes") {
      const undo = form.cloneNode(true);
      undo.elements.washed.value = "no";
      Object.assign(undo.querySelector("button"), { textContent: "Undo", className: "" });
      say(`${vehicle} marked washed`, undo);
    }
  } catch (error) {
    say(`Not saved. ${error instanceof TypeError ? "There is no connection." : error.message}`);
  } finally {
    marking -= 1;
  }
});

showAge();
setInterval(() => document.hidden || viewer.open || marking || refresh(), 15000);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
addEventListener("pageshow", ({ persisted }) => persisted && refresh());
