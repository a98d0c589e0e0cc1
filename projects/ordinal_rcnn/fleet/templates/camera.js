/* The walk: one view at a time. A photo is saved on the phone before it is sent, and until the
   service has answered. The service alone says which views are still needed. */
const RESUME_MS = 30 * 60_000; /* A walk that has lain for longer is begun again. */
const HOLD_MS = 4000; /* The page waits so long for a photo's check before it asks for the next. */

const $ = (id) => document.getElementById(id);
const root = $("camera");
const sizes = { minSize: Number(root.dataset.minSize), maxSize: Number(root.dataset.maxSize) };
const token = root.dataset.address === "/camera" ? null : location.hash.slice(1).replace(/[^\w.-]/g, "");
const state = { address: location.pathname + location.search + location.hash, walk: null, queue: [], thumbnails: {} };

let current = null; /* The view that is asked for. It never changes under a driver who is aiming. */
let held = null; /* The photo whose check the page is waiting for. */
let trouble = null; /* What keeps photos from being sent. */
let retryNow = () => {};
let isSending = false;
let isLeftOver = false; /* The photos that are being sent are those of an earlier walk. */
let sentShare = 0;

const waiting = (view) => state.queue.filter((photo) => photo.view === view).length;
const isWanted = (step) => step.needed > waiting(step.view);
const isComplete = () => !state.queue.length && state.walk?.steps.every((step) => !step.needed);
const isStale = () => Date.now() - state.takenAt > RESUME_MS;

async function save() {
  const write = () => (isComplete() ? savedWalks("delete", state.address) : savedWalks("put", state));
  $("unsaved").hidden = await write().catch(write).then(() => true, () => false);
}

async function startAgain() {
  await savedWalks("delete", state.address).catch(() => {});
  location.reload();
}

/* Stays on a view that is still wanted, or else goes on around the vehicle. */
function advance() {
  const { steps } = state.walk;
  const place = Math.max(0, steps.findIndex((step) => step.view === current));
  current = [...steps.slice(place), ...steps].find(isWanted)?.view ?? null;
  held = null;
}

function showOnly(parent, name) {
  for (const each of parent.querySelectorAll("[data-name]")) each.hidden = each.dataset.name !== name;
}

function render() {
  const { walk, queue } = state;
  const isWaiting = !walk || queue.length > 0;
  $("trouble").hidden = !trouble;
  showOnly($("trouble"), trouble?.problem);
  for (const each of $("trouble").querySelectorAll(".code")) each.textContent = trouble?.status;
  $("detail").textContent = trouble?.detail ?? "";
  $("kept").hidden = !queue.length || !$("unsaved").hidden;
  $("retry").hidden = !isWaiting;
  $("discard").hidden = !queue.length || trouble?.mayPass;
  $("opening").hidden = Boolean(walk || trouble);
  if (!walk) return;

  const step = walk.steps.find((each) => each.view === current);
  const isChoosing = walk.phases.length > 0;
  const isDone = !isChoosing && isComplete();
  $("vehicle").textContent = walk.vehicle;
  $("rental").textContent = walk.rental;
  showOnly($("about"), walk.phase);
  $("choice").hidden = !isChoosing;
  for (const button of $("choice").querySelectorAll("button")) button.hidden = !walk.phases.includes(button.value);
  $("aim").hidden = isChoosing || !step;
  $("steps").hidden = isChoosing;
  $("sending").hidden = Boolean(step || trouble) || !queue.length;
  $("done").hidden = !isDone;
  $("again").hidden = isChoosing || isDone || queue.length > 0 || !state.takenAt;
  $("result").replaceChildren(...walk.result.map((textContent) => Object.assign(document.createElement("p"), { textContent })));
  if ($("record")) $("record").href = `/inspections/${walk.last}`;
  if (step) renderAim(step);
  /* The tiles are kept, since a tap on one that is being replaced would be lost. */
  while ($("steps").children.length < walk.steps.length) $("steps").append($("step").content.firstElementChild.cloneNode(true));
  while ($("steps").children.length > walk.steps.length) $("steps").lastElementChild.remove();
  walk.steps.forEach((each, place) => renderTile($("steps").children[place], each));
  useViewfinder(!$("aim").hidden);
}

const labelOf = (step) => step.label || $("any-view").textContent;
const outlineOf = (step) => `#outline-${$(`outline-${step.outline}`) ? step.outline : "any"}`;

function renderAim(step) {
  const { pictures } = state.walk;
  const picture = step.view ? "" : pictures[pictures.length - step.needed + waiting("")];
  $("view").textContent = labelOf(step);
  showOnly($("hints"), outlineOf(step).slice("#outline-".length));
  $("outline").setAttribute("href", outlineOf(step));
  $("bad").hidden = !picture;
  if (picture) $("bad").src = picture;
  $("fault").hidden = !step.problem || !isWanted(step) || Boolean(held);
  $("fault").firstElementChild.textContent = step.problem;
  $("fault").lastElementChild.textContent = step.advice;
  $("shutters").disabled = Boolean(held);
}

function renderTile(tile, step) {
  let status = step.needed ? (step.problem ? "bad" : "wanted") : "good";
  if (waiting(step.view)) status = "waiting";
  if (state.queue[0]?.view === step.view && !trouble) status = sentShare < 1 ? "sending" : "checking";
  const [image, thumbnail] = [tile.querySelector("img"), state.thumbnails[step.view]];
  tile.className = status;
  tile.setAttribute("aria-current", step.view === current);
  tile.querySelector("b").textContent = labelOf(step);
  tile.querySelector("use").setAttribute("href", outlineOf(step));
  tile.querySelector("progress").value = sentShare;
  image.hidden = !thumbnail;
  if (thumbnail && image.src !== thumbnail) image.src = thumbnail;
  showOnly(tile, status);
  tile.disabled = isLeftOver;
  tile.onclick = () => {
    [current, held] = [step.view, null];
    render();
  };
}

/* Asks until the service answers. `isWithdrawn` ends it early. */
async function ask(makeRequest, isWithdrawn = () => false) {
  for (let tries = 0, patience = GIVE_UP_MS; !isWithdrawn(); tries++) {
    const onStall = (abort) => {
      [trouble, retryNow] = [{ problem: "stalled", mayPass: true }, abort];
      render();
    };
    const answer = await makeRequest({ token, patience, onStall });
    trouble = answer.walk ? null : answer;
    if (answer.walk) return answer.walk;
    if (held) advance();
    render();
    if (answer.problem === "stalled") patience = Math.min(2 * patience, 8 * GIVE_UP_MS);
    else await new Promise((resolve) => {
      retryNow = resolve;
      if (answer.mayPass) setTimeout(resolve, Math.min(2000 * 2 ** tries, 20_000));
    });
  }
  return null;
}

function formOf(photo) {
  const { vehicle, rental, phase, last } = state.walk;
  const site = new URLSearchParams(location.search).get("site") ?? "";
  const waited = Math.min(Math.max(0, (Date.now() - photo.takenAt) / 1000), 1e9);
  const body = new FormData();
  const fields = { vehicle, site, rental, phase, retakes: last, views: photo.view, key: photo.key, waited };
  for (const [name, value] of Object.entries(fields)) body.append(name, value);
  body.append("photos", new Blob([photo.bytes]), photo.name);
  return body;
}

/* One at a time, since each photo joins the inspection of the one before. */
async function sendQueue() {
  if (isSending) return;
  isSending = true;
  while (state.queue.length) {
    const [photo] = state.queue;
    const onProgress = (share) => {
      sentShare = share;
      if (trouble?.problem === "stalled") trouble = null;
      render();
    };
    sentShare = 0;
    const send = (options) => request(root.dataset.address, { ...options, body: formOf(photo), onProgress });
    const walk = await ask(send, () => state.queue[0] !== photo);
    if (walk && state.queue[0] === photo) [state.walk, state.queue] = [walk, state.queue.slice(1)];
    await save();
    const isGone = !state.walk.steps.some((step) => step.view === current);
    if (held === photo || (isGone && !isLeftOver)) advance();
    render();
  }
  isSending = false;
}

/* `read` gives the photo's bytes. `madeAt` is the time of a file from the gallery. */
async function take(read, name, madeAt) {
  const key = crypto.getRandomValues(new Uint32Array(4)).join("-");
  const photo = { view: current, key, name, takenAt: Math.min(madeAt || Infinity, Date.now()) };
  if (photo.view === null) return;
  held = photo;
  render();
  try {
    photo.bytes = await read();
    state.thumbnails[photo.view] = await thumbnailOf(photo.bytes);
    state.queue.push(photo);
    state.takenAt = Date.now();
    await save();
  } catch {
    [held, trouble] = [null, { problem: "unreadable" }];
    return render();
  }
  if (trouble?.problem === "unreadable") trouble = null;
  const moveOn = () => {
    if (held === photo) advance();
    render();
  };
  if (isSending) moveOn();
  else setTimeout(moveOn, HOLD_MS);
  sendQueue();
}

/* Browsers lend the camera only over HTTPS. Otherwise the outline is a picture to go by. */
const video = $("viewfinder");
let lending = null;
function useViewfinder(isOn) {
  if (isOn && !lending && !document.hidden) {
    const wanted = { facingMode: "environment", width: { ideal: 2560 }, height: { ideal: 1920 } };
    lending = navigator.mediaDevices?.getUserMedia({ video: wanted }).then((stream) => (video.srcObject = stream), () => {});
  } else if (!isOn && lending) {
    lending.then((stream) => stream?.getTracks().forEach((track) => track.stop()));
    lending = null;
    root.classList.remove("live");
  }
}
video.onplaying = () => root.classList.add("live");
document.addEventListener("visibilitychange", () => {
  /* The phone's camera app takes the camera away, and would leave a frozen picture here. */
  useViewfinder(!document.hidden && !$("aim").hidden);
  /* A tab that was left open at the pick-up must not take the return's photos. */
  if (!document.hidden && isStale() && !state.queue.length && !isComplete()) startAgain();
});

$("shutter").onclick = () => {
  const read = () => {
    const { videoWidth, videoHeight, clientWidth, clientHeight } = video;
    const zoom = Math.min(videoWidth / clientWidth, videoHeight / clientHeight);
    const [width, height] = [clientWidth, clientHeight].map((side) => Math.floor(side * zoom));
    const seen = Object.assign(document.createElement("canvas"), { width, height });
    seen.getContext("2d").drawImage(video, (width - videoWidth) >> 1, (height - videoHeight) >> 1);
    return encode(draw(seen, width, height, scaleFor(width, height, sizes)));
  };
  take(read, "camera.jpg");
};
root.addEventListener("change", ({ target }) => {
  const [file] = target.files;
  if (!file) return;
  const read = async () => {
    const original = await file.arrayBuffer().finally(() => (target.value = ""));
    return reduce(original, sizes);
  };
  take(read, file.name, target.hasAttribute("capture") ? 0 : file.lastModified);
});
$("choice").onclick = ({ target }) => {
  if (!target.matches("button")) return;
  Object.assign(state.walk, { phase: target.value, phases: [] });
  state.takenAt = Date.now();
  save();
  render();
};
$("retry").onclick = () => retryNow();
$("discard").onclick = () => {
  delete state.thumbnails[state.queue.shift().view];
  trouble = null;
  retryNow();
};
$("again").onclick = startAgain;
addEventListener("online", () => retryNow());
addEventListener("hashchange", () => location.reload());
addEventListener("beforeunload", (event) => {
  if (state.queue.length && !$("unsaved").hidden) event.preventDefault();
});

async function open() {
  const all = await savedWalks("getAll").catch(() => []);
  for (const saved of all) {
    if (!saved.queue.length && Date.now() - saved.takenAt > RESUME_MS) savedWalks("delete", saved.address).catch(() => {});
    else if (saved.address === state.address) Object.assign(state, saved);
  }
  if (!state.queue.length) {
    const query = new URLSearchParams(location.search);
    const before = state.walk;
    if (before?.last) query.set("retakes", before.last);
    state.walk = null;
    const address = `${root.dataset.address}/walk?${query}`;
    const get = async (options) => {
      const answer = await request(address, options);
      if (answer.status === 404 && before) startAgain(); /* its vehicle has been deleted */
      return answer;
    };
    state.walk = await ask(get);
    if (before && !before.last) Object.assign(state.walk, { phase: before.phase, phases: [] });
  }
  /* What was left unsent at the pick-up is sent first, and the return is a walk of its own. */
  isLeftOver = state.queue.length > 0 && isStale();
  if (!isLeftOver) advance();
  render();
  await sendQueue();
  if (isLeftOver && (token !== null || !isComplete())) startAgain();
}
open();
