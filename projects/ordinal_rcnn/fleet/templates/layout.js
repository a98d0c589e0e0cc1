/* Times are shown in the phone's own zone. */
function showTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    const date = new Date(time.dateTime);
    const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
    const style = { year, month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" };
    time.textContent = date.toLocaleString(undefined, { ...style, hourCycle: "h23" });
  }
}
addEventListener("DOMContentLoaded", () => showTimes(document));

const viewer = document.getElementById("viewer");
document.addEventListener("click", ({ target }) => {
  if (viewer.open) return viewer.close();
  const shot = target.closest("button.shot");
  if (!shot) return;
  const [image, marks] = [...shot.children].map((part) => part.cloneNode(true));
  image.loading = "eager";
  if (shot.dataset.large) image.src = shot.dataset.large;
  const file = Object.assign(document.createElement("small"), { textContent: shot.dataset.file });
  viewer.querySelector("p").replaceChildren(shot.dataset.caption, file);
  viewer.querySelector("div").replaceChildren(image, marks);
  viewer.showModal();
});

/* What is folded away on the screen, such as a warning, belongs on the printout. */
addEventListener("beforeprint", () => {
  for (const folded of document.querySelectorAll("details.warning")) folded.open = true;
});
