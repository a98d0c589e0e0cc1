/* Keeps the parts marked data-live up to date, and sends marks without leaving the page. */
const toast = document.getElementById("toast");
const lastSeen = new Map();
let turn = 0;
let marking = 0;

function say(text, undo) {
  toast.replaceChildren(Object.assign(document.createElement("span"), { textContent: text }));
  if (undo) toast.append(undo);
  toast.hidden = false;
  clearTimeout(say.timer);
  say.timer = setTimeout(() => (toast.hidden = true), 12000);
}

async function update(address, options) {
  const mine = ++turn;
  const response = await fetch(address, { headers: { Accept: "text/html" }, ...options });
  if (response.status === 401) return location.reload();
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok) throw new Error(page.getElementById("problem")?.textContent ?? "");
  if (mine !== turn) return; /* a later answer is on its way */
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

setInterval(() => document.hidden || viewer.open || marking || refresh(), 15000);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
addEventListener("pageshow", ({ persisted }) => persisted && refresh());
