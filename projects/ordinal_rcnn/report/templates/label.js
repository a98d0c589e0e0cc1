// Every grade goes into the browser's storage first. It leaves that only once the output folder is
// known to hold it: the server has answered, or a later page arrives with that grade.
const state = JSON.parse(document.getElementById("state").textContent);
const byId = (id) => document.getElementById(id);
const photos = new Map(state.photos.map((photo) => [photo.key, photo]));
const isServed = state.served;
const PAGE_SIZE = 60;
let opened = null, shown = PAGE_SIZE, sending = Promise.resolve(), isFinished = false;
// `edits` holds a row of grades.csv for each photo's key, and `history` what Undo restores.
// A reloaded file can find its storage empty, so the tab's own history keeps a copy.
let stored = history.state ?? { edits: {}, history: [] }, canStore = true;

function load() {
  try {
    if (canStore) stored = JSON.parse(localStorage.getItem(state.storage)) ?? stored;
  } catch { canStore = false; }
}

// It reads before it writes, so that two tabs never overwrite each other's grades.
function change(action) {
  load();
  action();
  try { localStorage.setItem(state.storage, JSON.stringify(stored)); } catch { canStore = false; }
}

function gradeOf(photo) {
  const grade = stored.edits[photo.key]?.grade ?? photo.grade;
  return grade === state.takenBack ? "" : grade;
}

function current() {
  return opened ?? state.queue.map((row) => state.photos[row]).find((photo) => !gradeOf(photo));
}

function record(photo, grade) {
  const { file_name, sha256 } = photo;
  stored.edits[photo.key] = { file_name, grade: grade || state.takenBack, sha256 };
}

function grade(value) {
  const photo = current();
  if (!photo || isFinished) return;
  change(() => {
    stored.history = [...stored.history.slice(-199), [photo.key, gradeOf(photo)]];
    record(photo, value);
  });
  opened = null;
  send();
  render();
}

function undo() {
  if (isFinished) return;
  change(() => {
    const [key, earlier] = stored.history.pop() ?? [];
    if (photos.has(key)) record((opened = photos.get(key)), earlier);
  });
  send();
  render();
}

async function post(route, rows) {
  const headers = { "Content-Type": "application/json" };
  const response = await fetch(route, { method: "POST", headers, body: JSON.stringify(rows) });
  if (!response.ok) throw new Error(await response.text());
  return response.text();
}

// One request at a time, so that an undo never overtakes its grade.
function send() {
  if (!isServed) return;
  sending = sending.then(async () => {
    const sent = Object.entries(stored.edits);
    if (!sent.length) return;
    await post("grades", sent.map(([, row]) => row));
    change(() => sent.forEach(([key, row]) => {
      if (photos.has(key)) photos.get(key).grade = row.grade;
      if (stored.edits[key]?.grade === row.grade) delete stored.edits[key];
    }));
    notify("");
  }).catch((error) => notify(
    `The last grades are only in this browser (${error.message}). Keep the page open, or download them.`
  )).then(render);
}

function download() {
  const cell = (text) => `"${text.replace(/^[=+\-@]/, "'$&").replaceAll('"', '""')}"`;
  const lines = Object.values(stored.edits).map((row) => Object.values(row).map(cell).join(","));
  const text = ["\ufefffile_name,grade,sha256", ...lines, ""].join("\n");
  const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: "new_grades.csv" }).click();
  notify(`Now run: ${state.command} --labels PATH/TO/new_grades.csv`);
}

async function finish() {
  send();
  await sending;
  if (!isServed || Object.keys(stored.edits).length) return download();
  try {
    await post("finish", []);
    notify("Your grades are saved. The terminal says what to run next.");
  } catch {
    notify("Your grades are saved, and the command has stopped. Run it again to go on.");
  }
  isFinished = true;
  render();
}

function notify(text) {
  Object.assign(byId("notice"), { textContent: text, hidden: !text });
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function tile(photo) {
  const given = gradeOf(photo);
  const picture = element("img", { src: photo.preview, alt: photo.file_name, loading: "lazy" });
  const onclick = () => { opened = photo; location.hash = "grade"; };
  const note = given && given !== state.skip ? `Graded ${given}` : photo.reason;
  const caption = element("figcaption", {}, `${photo.rank ? `${photo.rank}. ` : ""}${photo.file_name} `);
  if (given || note) caption.append(element("strong", {}, note || "Set aside"));
  return element("figure", {}, element("button", { onclick }, picture), caption);
}

function renderGrader() {
  const photo = current(), [lastKey] = stored.history.at(-1) ?? [], last = photos.get(lastKey);
  byId("photo").hidden = !photo;
  if (photo) byId("photo").src = photo.preview;
  byId("name").textContent = photo?.file_name ?? "Every chosen photo has a grade.";
  for (const button of document.querySelectorAll("[data-grade]")) {
    button.disabled = !photo || isFinished;
    button.setAttribute("aria-pressed", Boolean(photo) && gradeOf(photo) === button.dataset.grade);
  }
  byId("undo").disabled = !stored.history.length || isFinished;
  byId("last").textContent = last ? `Last: ${gradeOf(last) || "no grade"}` : "";
}

function render() {
  const view = ["grade", "aside"].find((name) => location.hash === `#${name}`) ?? "ranking";
  for (const part of document.querySelectorAll("[data-view]")) part.hidden = part.dataset.view !== view;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${view}` ? "page" : null;
  const listed = view === "grade" ? [] : state.photos.filter((photo) => !photo.rank === (view === "aside"));
  byId("gallery").replaceChildren(...listed.slice(0, shown).map(tile));
  byId("more").hidden = listed.length <= shown;
  if (view === "grade") renderGrader();

  const graded = state.photos.filter((photo) => state.levels.includes(gradeOf(photo))).length;
  const unsaved = Object.keys(stored.edits).length;
  const needsDownload = !isServed || (unsaved && !byId("notice").hidden);
  byId("count").textContent = `${graded} of ${state.photos.length} graded`;
  const where = canStore ? "in this browser" : "on this page, until it closes";
  byId("saved").textContent = unsaved ? `${unsaved} only ${where}` : graded ? "All saved" : "Start with 40";
  byId("finish").textContent = needsDownload ? "Download grades" : "Finish";
  byId("finish").disabled = isFinished || (!isServed && !unsaved);
  history.replaceState(stored, "");
}

document.addEventListener("keydown", (event) => {
  // A key that is held down would grade photos that nobody has seen.
  if (location.hash !== "#grade" || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  const key = event.key.toLowerCase(), level = /^[1-9]$/.test(key) && state.levels[key - 1];
  if (level) grade(level);
  else if (key === "s") grade(state.skip);
  else if (key === "u" || key === "backspace") undo();
});
for (const button of document.querySelectorAll("[data-grade]")) button.onclick = () => grade(button.dataset.grade);
byId("undo").onclick = undo;
byId("finish").onclick = finish;
byId("more").onclick = () => { shown += PAGE_SIZE; render(); };
addEventListener("hashchange", () => {
  if (location.hash !== "#grade") opened = null;
  shown = PAGE_SIZE;
  render();
});
addEventListener("storage", () => { load(); render(); });
addEventListener("beforeunload", (event) => {
  if (Object.keys(stored.edits).length && (isServed || !canStore)) event.preventDefault();
});

change(() => Object.entries(stored.edits).forEach(([key, row]) => {
  if (row.grade === (photos.get(key)?.grade || state.takenBack)) delete stored.edits[key];
}));
send();
render();
