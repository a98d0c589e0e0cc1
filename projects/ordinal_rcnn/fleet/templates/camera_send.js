/* Requests that show their progress, notice a silent network, and name what went wrong. */
const STALL_MS = 10_000; /* With no progress for so long, the page says so. */
const GIVE_UP_MS = 45_000; /* After so long it starts again. Each such try waits twice as long. */

/* Resolves with `{ walk }`, or with the `problem`: the name of one of the page's sentences. */
function request(address, { body, token, patience = GIVE_UP_MS, onProgress, onStall }) {
  return new Promise((resolve) => {
    const xhr = new XMLHttpRequest();
    let timers = [];
    const stopTimers = () => timers.forEach(clearTimeout);
    const watch = () => {
      stopTimers();
      timers = [setTimeout(() => onStall(() => xhr.abort()), STALL_MS), setTimeout(() => xhr.abort(), patience)];
    };
    xhr.open(body ? "POST" : "GET", address);
    xhr.responseType = "json";
    if (token !== null) xhr.setRequestHeader("Authorization", `Link ${token}`);
    xhr.upload.onprogress = ({ loaded, total }) => {
      watch();
      onProgress?.(total ? loaded / total : 0);
    };
    xhr.onload = () => resolve(readAnswer(xhr.status, xhr.response));
    xhr.onerror = () => resolve({ problem: "offline", mayPass: true });
    xhr.onabort = () => resolve({ problem: "stalled", mayPass: true });
    xhr.onloadend = stopTimers;
    watch();
    xhr.send(body);
  });
}

/* The service answers in JSON. Anything else is from a proxy, or from a hotspot's sign-in page. */
function readAnswer(status, json) {
  if (status === 200 && json?.steps) return { walk: json };
  if (status < 400) return { problem: "offline", mayPass: true };
  const mayPass = status >= 500 || status === 408 || status === 429;
  if (typeof json?.detail !== "string") {
    const problem = status === 413 ? "proxy-too-large" : status >= 502 && status <= 504 ? "proxy-down" : "proxy";
    return { problem, status, mayPass };
  }
  const named = { 401: "signed-out", 409: "finished", 410: "expired", 413: "too-large" }[status];
  return { problem: named ?? (mayPass ? "busy" : "refused"), status, mayPass, detail: named || mayPass ? "" : json.detail };
}
