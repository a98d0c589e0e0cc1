/* The static page filters itself, and keeps the filter in its address for Back and Reload. */
const key = (text) =>
  text.normalize("NFKC").toLowerCase().replace(/ß/g, "ss").replace(/ς/g, "σ").replace(/[\s|-]/g, "");
const lines = [...document.querySelectorAll(".vehicles li")];

function applyFilter() {
  const { q, site, show } = filter.elements;
  const wanted = key(q.value);
  const left = lines.filter(
    ({ dataset }) => dataset.search.includes(wanted) && [dataset.site, ""].includes(site.value),
  );
  for (const tab of show) {
    const inTab = left.filter(({ dataset }) => tab.dataset.states.split(" ").includes(dataset.state));
    tab.nextElementSibling.textContent = inTab.length;
    if (!tab.checked) continue;
    const shown = new Set(inTab);
    for (const line of lines) line.hidden = !shown.has(line);
    document.getElementById("found").hidden = shown.size > 0;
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
