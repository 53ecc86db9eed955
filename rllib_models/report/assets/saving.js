// Saving: a figure or a part of the player as SVG or PNG, and a table as CSV.

const PNG_PIXELS = 2400; // 300 dots an inch across a whole page
const LOOKS = ["fill", "stroke", "stroke-width", "font-size", "font-weight", "text-anchor", "dominant-baseline"];

function download(name, blob) {
  const link = html("a", { href: URL.createObjectURL(blob), download: name.replace(/[^\p{L}\p{N}_.-]+/gu, "-") });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/** Buttons that save what `draw` gives: the `name` of a file, and an SVG's `text`. */
function saveButtons(what, draw) {
  const formats = { SVG: (text) => new Blob([text], { type: "image/svg+xml" }), PNG: rasterised };
  const buttons = Object.entries(formats).map(([format, encode]) =>
    button({ "aria-label": `Save ${what} as ${format}` }, format, async () => {
      const { name, text } = await draw();
      download(`${name}.${format.toLowerCase()}`, await encode(text));
    }),
  );
  return html("div", { class: "tools" }, "Save", buttons);
}

async function rasterised(text) {
  const image = html("img", { src: `data:image/svg+xml,${encodeURIComponent(text)}` });
  await image.decode();
  const { naturalWidth: width, naturalHeight: height } = image;
  // Browsers refuse a canvas of much more than 16 million pixels.
  const zoom = Math.min(Math.max(PNG_PIXELS / width, 300 / 96), Math.sqrt(16e6 / (width * height)));
  const canvas = html("canvas", { width: Math.round(width * zoom), height: Math.round(height * zoom) });
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  return new Promise((resolve) => canvas.toBlob(resolve));
}

/** Parts of the page as an SVG: copies are laid out on white paper `width` wide, and then traced. */
async function onPaper(parts, width) {
  const copies = parts.map((part) => part.cloneNode(true));
  const paper = html("div", { class: "paper", style: `width: ${width}px`, inert: "" }, copies);
  document.body.append(paper);
  await Promise.all([...paper.querySelectorAll("img")].map((image) => image.decode()));
  const { x, y, height } = paper.getBoundingClientRect();
  const size = { viewBox: `${x} ${y} ${width} ${height}`, width, height };
  const picture = svg("svg", { ...size, "font-family": getComputedStyle(paper).fontFamily }, traced(paper));
  paper.remove();
  return new XMLSerializer().serializeToString(picture);
}

/** Plain shapes and text for a node, which every drawing program reads. */
function traced(node) {
  if (node.nodeType === Node.TEXT_NODE) return tracedText(node);
  const { x, y, width, height } = node.getBoundingClientRect();
  const [box, style] = [{ x, y, width, height }, getComputedStyle(node)];
  if (style.display === "none") return [];
  if (node.matches("img")) {
    const image = svg("image", box);
    image.setAttributeNS("http://www.w3.org/1999/xlink", "xlink:href", node.src);
    return [image];
  }
  if (node.matches("svg")) return [filled(withLooks(node), box, [])];
  const [fill, line] = [style.backgroundColor, parseFloat(style.borderBottomWidth)];
  return [
    ...(fill === "rgba(0, 0, 0, 0)" ? [] : [svg("rect", { ...box, fill })]),
    ...(line ? [svg("rect", { ...box, y: y + height - line, height: line, fill: style.borderBottomColor })] : []),
    ...[...node.childNodes].flatMap(traced),
  ];
}

/** A copy of an SVG that carries the looks which the page's styles gave it. */
function withLooks(picture) {
  const copy = picture.cloneNode(true);
  const [originals, copies] = [picture, copy].map((root) => root.querySelectorAll("*"));
  originals.forEach((original, n) => {
    const style = getComputedStyle(original);
    for (const name of LOOKS) copies[n].setAttribute(name, style.getPropertyValue(name));
  });
  return copy;
}

/** A text element for each line into which the browser has broken `node`. */
function tracedText(node) {
  const [lines, range, style] = [[], document.createRange(), getComputedStyle(node.parentElement)];
  for (const { 0: letter, index } of node.data.matchAll(/./gsu)) {
    range.setStart(node, index);
    range.setEnd(node, index + letter.length);
    const { x, y, height } = range.getBoundingClientRect();
    if (!letter.trim() || y === lines.at(-1)?.y) lines.length && (lines.at(-1).text += letter);
    else lines.push({ x, y, baseline: y + 0.8 * height, text: letter });
  }
  const look = { fill: style.color, "font-size": style.fontSize, "font-weight": style.fontWeight };
  return lines.map(({ x, baseline, text }) => svg("text", { x, y: baseline, ...look }, text.trim()));
}

/** An estimate becomes three columns, at full precision. */
function asCsv(table) {
  const rows = [...table.rows].map((row) => [...row.cells]);
  const hasInterval = (column) => rows.some((cells) => cells[column]?.querySelector(".estimate"));
  const fields = (cell, column) => {
    const text = cell.textContent.trim().replace(/\s+/g, " ");
    if (!hasInterval(column)) return [quoted(text)];
    if (cell.closest("thead")) return [text, `${text}, low`, `${text}, high`].map(quoted);
    const { estimate, low = "", high = "" } = cell.querySelector(".estimate")?.dataset ?? {};
    return [estimate ?? quoted(text), low, high];
  };
  return rows.map((cells) => cells.flatMap(fields).join(",")).join("\r\n");
}

function quoted(text) {
  const number = text.replace("−", "-");
  if (/^[+-]?[\d.]+$/.test(number)) return number;
  // A spreadsheet would run what starts like a formula.
  return `"${text.replace(/^[=+\-@]/, "'$&").replaceAll('"', '""')}"`;
}
