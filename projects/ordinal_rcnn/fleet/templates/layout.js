/* The pages work from Safari 15.0 on, as do the phones that can have nothing newer. */

/* The page's language, as it is written in the phone's region. */
const { lang } = document.documentElement;
const locales = [...navigator.languages.filter((tag) => tag.startsWith(`${lang}-`) && /^\w+-[A-Z]{2}$/.test(tag)), lang];

/* Times are shown in the phone's own zone. A `data-full` one has its year and its zone too. */
function showTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    const date = new Date(time.dateTime);
    const style = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" };
    if ("full" in time.dataset) Object.assign(style, { year: "numeric", timeZoneName: "short" });
    if (date.getFullYear() !== new Date().getFullYear()) style.year = "numeric";
    time.textContent = date.toLocaleString(locales, { ...style, hourCycle: "h23" });
  }
}
addEventListener("DOMContentLoaded", () => showTimes(document));

/* Fills the named places of a sentence that the page holds, such as "{vehicle} is at {site}." */
const fillIn = (sentence, places) => sentence.replace(/\{(\w+)\}/g, (_, name) => places[name]);

const viewer = document.getElementById("viewer");
function closeViewer() {
  viewer.hidden = true;
  viewer.openedBy.focus();
}
document.addEventListener("click", ({ target }) => {
  if (!viewer.hidden) return closeViewer();
  const shot = target.closest("button.shot");
  if (!shot) return;
  const [image, marks] = [...shot.children].map((part) => part.cloneNode(true));
  image.loading = "eager";
  if (shot.dataset.large) image.src = shot.dataset.large;
  const file = Object.assign(document.createElement("small"), { textContent: shot.dataset.file });
  viewer.querySelector("p").replaceChildren(shot.dataset.caption, file);
  viewer.querySelector("div").replaceChildren(image, marks);
  Object.assign(viewer, { hidden: false, openedBy: shot });
  viewer.querySelector("button").focus();
});

/* Pictures load only as they are scrolled to, and a printout would lack the others. */
async function printWithPictures(button) {
  const { dataset } = button;
  if (dataset.label) return finish(); /* a second tap does not wait for a picture that is stuck */
  function finish() {
    button.textContent = dataset.label;
    delete dataset.label;
    print();
  }
  dataset.label = button.textContent;
  const waitingSince = Date.now();
  while (dataset.label) {
    const waiting = [...document.images].filter((image) => !image.complete);
    if (!waiting.length) return finish();
    for (const image of waiting) image.loading = "eager";
    button.disabled = Date.now() - waitingSince < 5000;
    button.textContent = button.disabled ? dataset.waiting : dataset.anyway;
    await new Promise((resolve) => setTimeout(resolve, 100));
    button.disabled = false;
  }
}
const printButton = document.getElementById("print");
printButton?.addEventListener("click", () => printWithPictures(printButton));
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !viewer.hidden) closeViewer();
  if (printButton && event.key === "p" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    printButton.click();
  }
});

/* What is folded away on the screen, such as a warning, belongs on the printout. */
addEventListener("beforeprint", () => {
  for (const folded of document.querySelectorAll("details.warning")) folded.open = true;
});
