const filters = document.getElementById("filters");
filters.addEventListener("submit", (event) => event.preventDefault());
filters.addEventListener("input", () => {
  const { run, errorType, imageStyle, className, sample } = Object.fromEntries(new FormData(filters));
  let shownCount = 0;
  for (const card of document.querySelectorAll("#gallery figure")) {
    const data = card.dataset;
    const isMatch =
      (!run || data.run === run) &&
      (!errorType || data.errors.split(",").includes(errorType)) &&
      (!imageStyle || data.style === imageStyle) &&
      (!className || JSON.parse(data.classes).includes(className)) &&
      data.sample.toLowerCase().includes(sample.toLowerCase());
    card.hidden = !isMatch;
    if (isMatch) shownCount += 1;
  }
  filters.querySelector("output").value = shownCount;
});
for (const button of document.querySelectorAll("button.reverse")) {
  const pairs = button.nextElementSibling.nextElementSibling;
  button.addEventListener("click", () => pairs.append(...[...pairs.children].reverse()));
}
const dialog = document.getElementById("enlarged");
dialog.addEventListener("click", () => dialog.close());
for (const image of document.querySelectorAll("figure svg")) {
  image.addEventListener("click", () => {
    dialog.replaceChildren(image.cloneNode(true));
    dialog.showModal();
  });
}
