"use strict";
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const folded = all("main details");
const contents = document.querySelector("nav details");
const narrow = matchMedia("screen and (max-width: 52rem)");
const tip = document.getElementById("tip");

// Sorting. A column goes from high to low (text from A to Z), then the other way, then as it was written.

const writtenRows = new Map(all("table").map(table => [table, [...table.tBodies[0].rows]]));
const exhibitOf = element => element.closest(".exhibit").id;
// Per exhibit: its sorted column and the direction.
let sorts = {};

function sortTable(table) {
  const [column, direction] = sorts[exhibitOf(table)] ?? [];
  const headers = all("thead th", table);
  let rows = writtenRows.get(table);
  headers.forEach((header, index) => { header.ariaSort = index === column ? direction : null; });
  if (headers[column]) {
    const isNumber = headers[column].classList.contains("number"), sign = direction === "ascending" ? 1 : -1;
    const key = row => (isNumber ? row.cells[column].dataset.value : row.cells[column].textContent) || null;
    const compare = (a, b) => (isNumber ? a - b : a.localeCompare(b, "en", { numeric: true }));
    const isTotal = row => row.classList.contains("total"), movable = rows.filter(row => !isTotal(row));
    // Empty cells go last, and a total keeps its place.
    const sorted = movable.filter(key).sort((a, b) => sign * compare(key(a), key(b)));
    sorted.push(...movable.filter(row => !key(row)));
    rows = rows.map(row => (isTotal(row) ? row : sorted.shift()));
  }
  table.tBodies[0].append(...rows);
}

for (const button of all("thead button")) {
  button.addEventListener("click", () => {
    const header = button.parentElement, order = ["ascending", "descending"];
    if (header.classList.contains("number")) order.reverse();
    const direction = order[order.indexOf(header.ariaSort) + 1];
    sorts[exhibitOf(header)] = direction ? [header.cellIndex, direction] : [];
    sortTable(header.closest("table"));
    remember();
  });
}

// What is open and how it is sorted stay with the history's entry, and so outlast Back and a reload.

function remember() {
  history.replaceState({ open: folded.filter(details => details.open).map(details => details.id), sorts }, "");
}

function reveal(hash) {
  const target = all("[id]").find(element => hash === `#${encodeURI(element.id)}`);
  for (let outer = target?.closest("details"); outer; outer = outer.parentElement.closest("details")) outer.open = true;
  return target;
}

function restore() {
  if (!history.state) {
    reveal(location.hash)?.scrollIntoView();
    return remember();
  }
  for (const details of folded) details.open = history.state.open.includes(details.id);
  sorts = history.state.sorts;
  for (const table of writtenRows.keys()) sortTable(table);
}

let remembering;
for (const details of folded) {
  // Many can toggle at once, and browsers limit how often the history may be written.
  details.addEventListener("toggle", () => { clearTimeout(remembering); remembering = setTimeout(remember); });
}
addEventListener("popstate", restore);
for (const link of all("a[href^='#']")) {
  link.addEventListener("click", () => {
    if (narrow.matches) contents.open = false;
    if (link.hash === location.hash) reveal(link.hash);
  });
}

// The contents show where the reader is.

function markPlace() {
  const links = all("nav a"), top = link => document.getElementById(link.hash.slice(1)).getBoundingClientRect().top;
  const current = links.findLast(link => top(link) < 70) ?? links[0];
  for (const link of links) link.ariaCurrent = link === current ? "location" : null;
}
addEventListener("scroll", markPlace, { passive: true });
narrow.addEventListener("change", () => { contents.open = !narrow.matches; });

// A term, a mark or a note's number shows its text on hover, on focus and on a tap.

function explain({ target }) {
  const source = target.closest?.("[aria-describedby]");
  tip.hidden = !source;
  if (!source) return;
  const ids = source.getAttribute("aria-describedby").trim().split(" "), box = source.getBoundingClientRect();
  tip.textContent = ids.map(id => document.getElementById(id).textContent).join("\n");
  const left = Math.min(box.left, document.documentElement.clientWidth - tip.offsetWidth - 8);
  // Below a column's heading, it would cover the rows that the reader has just sorted.
  const goesBelow = !source.closest("thead") && box.bottom + tip.offsetHeight + 6 < innerHeight;
  tip.style.left = `${scrollX + Math.max(left, 8)}px`;
  tip.style.top = `${scrollY + (goesBelow ? box.bottom + 6 : box.top - tip.offsetHeight - 6)}px`;
}
addEventListener("mouseover", explain);
addEventListener("focusin", explain);
addEventListener("keydown", event => { if (event.key === "Escape") tip.hidden = true; });

// Saving and copying.

for (const figure of all("figure")) figure.querySelector("a[download$='.png']").href = figure.querySelector("img").src;

async function copy(link) {
  const bytes = Uint8Array.from(atob(link.href.split(",")[1]), letter => letter.charCodeAt(0));
  if (!link.download.endsWith(".png")) return navigator.clipboard.writeText(new TextDecoder().decode(bytes));
  return navigator.clipboard.write([new ClipboardItem({ "image/png": new Blob([bytes], { type: "image/png" }) })]);
}

let clearing;
for (const button of all(".format button")) {
  button.addEventListener("click", async () => {
    const status = document.getElementById("status");
    status.textContent = await copy(button.parentElement.querySelector("a")).then(
      () => button.ariaLabel.replace("Copy", "Copied"),
      () => "Your browser blocked copying. Use Save instead.",
    );
    clearTimeout(clearing);
    clearing = setTimeout(() => { status.textContent = ""; }, 4000);
  });
}

// Print. Paper cannot scroll, so a wide table is printed in parts, each with the names of its rows.

// In pixels: what is left of A4 or Letter between margins of 15 mm, for an indented table.
const PAGE_WIDTH = 660;

function printedCopy(table) {
  const copy = table.cloneNode(true);
  copy.className = "printed";
  return copy;
}

function leastColumnWidths(tables) {
  const copies = tables.map(printedCopy);
  for (const copy of copies) copy.style = "display: table; position: absolute; width: min-content";
  document.querySelector("main").append(...copies);
  const widths = copies.map(copy => [...copy.rows[0].cells].map(cell => cell.getBoundingClientRect().width));
  for (const copy of copies) copy.remove();
  return widths;
}

function columnsByPart(widths, keys, pageWidth) {
  const parts = [];
  let used = Infinity;
  for (let column = keys; column < widths.length; column++) {
    if (used + widths[column] > pageWidth) {
      parts.push([]);
      used = widths.slice(0, keys).reduce((sum, width) => sum + width);
    }
    parts.at(-1).push(column);
    used += widths[column];
  }
  return parts;
}

function printInParts(table, widths) {
  const keys = Number(table.dataset.keys);
  let parts = columnsByPart(widths, keys, PAGE_WIDTH);
  // The narrowest parts that are no more in number, so that the last is not left with one column.
  for (let width = PAGE_WIDTH; width > 0; width -= 20) {
    const narrower = columnsByPart(widths, keys, width);
    if (narrower.length === parts.length) parts = narrower;
  }
  for (const columns of parts) {
    const part = printedCopy(table);
    for (const row of [...part.rows]) {
      row.replaceChildren(...[...row.cells].slice(0, keys), ...columns.map(column => row.cells[column]));
      const isEmpty = [...row.cells].slice(keys).every(cell => !cell.textContent.trim());
      if (isEmpty && parts.length > 1) row.remove();
    }
    table.parentElement.append(part);
  }
}

let openedForPrint = [];
addEventListener("beforeprint", () => {
  openedForPrint.push(...folded.filter(details => !details.open && !details.closest(".others:not([open])")));
  for (const details of openedForPrint) details.open = true;
  for (const part of all(".printed")) part.remove();
  const tables = [...writtenRows.keys()];
  leastColumnWidths(tables).forEach((widths, index) => printInParts(tables[index], widths));
});
addEventListener("afterprint", () => {
  for (const details of openedForPrint.splice(0)) details.open = false;
  for (const part of all(".printed")) part.remove();
});

contents.open = !narrow.matches;
restore();
markPlace();
