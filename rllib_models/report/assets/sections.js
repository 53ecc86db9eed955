// The figures and tables under the player: each can be saved, and fits a narrow window.

const sectionOf = (node) => node.closest("section")?.id || "report";

function equipFigure(figure) {
  const image = figure.querySelector("img");
  const text = () => new TextDecoder().decode(fromBase64(image.src.split(",")[1]));
  const tools = saveButtons(image.alt, () => ({ name: image.dataset.name, text: text() }));
  const enlarge = button({ class: "enlarge" }, "Enlarge", () => {
    enlarge.textContent = figure.classList.toggle("enlarged") ? "Scroll sideways, or fit again" : "Enlarge";
  });
  tools.append(enlarge);
  figure.prepend(tools);
}

function equipTable(table) {
  const titles = [...(table.tHead?.rows[0].cells ?? [])].map((cell) => cell.textContent);
  for (const cell of table.querySelectorAll("tbody tr > *")) cell.dataset.title = titles[cell.cellIndex] ?? "";
  // The mark at the start tells a spreadsheet that the file is UTF-8.
  const save = () => download(`${sectionOf(table)}.csv`, new Blob(["\ufeff", asCsv(table)], { type: "text/csv" }));
  table.after(html("div", { class: "tools" }, "Save", button({ "aria-label": "Save the table as CSV" }, "CSV", save)));
}

/** A table that is wider than its place shows each row as a block, with a title on every value. */
function fitToWindow() {
  for (const figure of document.querySelectorAll("main figure")) {
    figure.classList.toggle("shrunk", figure.clientWidth < 0.85 * parseInt(figure.style.getPropertyValue("--width")));
  }
  for (const table of document.querySelectorAll("main table")) {
    table.classList.remove("stacked");
    table.classList.toggle("stacked", table.offsetWidth > table.parentElement.clientWidth);
  }
}

const fromBase64 = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));

document.querySelectorAll("main figure").forEach(equipFigure);
document.querySelectorAll("main table").forEach(equipTable);
fitToWindow();
addEventListener("resize", fitToWindow);
matchMedia("print").addEventListener("change", fitToWindow);

// The address holds the player's moment, so a link to a section must not replace it.
for (const link of document.querySelectorAll("a[href^='#']")) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    element(link.getAttribute("href").slice(1))?.scrollIntoView();
  });
}
