/* The static page filters itself, and keeps the filter in its address for Back and Reload. */
const key = (text) =>
  text
    .normalize("NFKC")
    .toLowerCase()
    .replace(/ß/g, "ss")
    .replace(/ς/g, "σ")
    .replace(/[\s|\u200b-\u2015\u2060\u2212-]/g, "");
const lines = [...document.querySelectorAll(".vehicles li")];
const MAX_ELSEWHERE = 5;

/* The vehicle of that name comes first, and then those whose names contain it, as in listing.py. */
function search(wanted) {
  const rank = ({ dataset }) => {
    const [plate] = dataset.search.split("|");
    return plate === wanted ? 0 : plate.includes(wanted) ? 1 : 2;
  };
  const found = lines.filter(({ dataset }) => dataset.search.includes(wanted));
  return wanted ? found.sort((first, second) => rank(first) - rank(second)) : found;
}

function sayElsewhere(others) {
  const place = document.getElementById("elsewhere");
  const hints = others.slice(0, MAX_ELSEWHERE).map((line) => {
    const places = { vehicle: line.querySelector("b").textContent, site: line.dataset.site };
    const textContent = fillIn(places.site ? place.dataset.at : place.dataset.nowhere, places);
    return Object.assign(document.createElement("p"), { className: "hint", textContent });
  });
  place.replaceChildren(...hints);
}

function applyFilter() {
  const { q, site, show } = filter.elements;
  const wanted = key(q.value);
  const found = search(wanted);
  const isHere = ({ dataset }) => !site.value || dataset.siteKey === site.selectedOptions[0].dataset.key;
  const others = wanted ? found.filter((line) => !isHere(line)) : [];
  sayElsewhere(others);
  for (const tab of show) {
    const states = tab.dataset.states.split(" ");
    const inTab = found.filter((line) => isHere(line) && states.includes(line.dataset.state));
    document.getElementById(`count-${tab.value}`).textContent = inTab.length;
    if (!tab.checked) continue;
    const shown = new Set(inTab);
    for (const line of lines) line.hidden = !shown.has(line);
    for (const line of inTab) line.parentElement.append(line);
    document.getElementById("found").hidden = shown.size + others.length > 0;
  }
  describeFilter();
}

function restoreFilter() {
  filter.reset();
  for (const [name, value] of new URLSearchParams(location.hash.slice(1))) {
    if (["q", "site", "show"].includes(name)) filter.elements[name].value = value;
  }
  filter.elements.site.selectedIndex = Math.max(filter.elements.site.selectedIndex, 0);
  applyFilter();
}

filter.addEventListener("submit", (event) => event.preventDefault());
filter.addEventListener("input", () => {
  applyFilter();
  history.replaceState(null, "", `#${new URLSearchParams(new FormData(filter))}`);
});
addEventListener("hashchange", restoreFilter);
addEventListener("pageshow", restoreFilter);
restoreFilter();
