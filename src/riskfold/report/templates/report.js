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
  const headers = all("thead th", table), rows = [...writtenRows.get(table)];
  headers.forEach((header, index) => { header.ariaSort = index === column ? direction : null; });
  if (headers[column]) {
    const isNumber = headers[column].classList.contains("number"), sign = direction === "ascending" ? 1 : -1;
    const key = row => (isNumber ? row.cells[column].dataset.value : row.cells[column].textContent) || null;
    const compare = (a, b) => (isNumber ? a - b : a.localeCompare(b, "en", { numeric: true }));
    // A row such as "(posts)" counts what the others score, so it stays on top. Empty cells go last.
    const group = row => (/^\([^()]*\)$/.test(row.cells[0].textContent) ? 0 : key(row) === null ? 2 : 1);
    rows.sort((a, b) => group(a) - group(b) || (group(a) === 1 ? sign * compare(key(a), key(b)) : 0));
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
  const fitsBelow = box.bottom + tip.offsetHeight + 6 < innerHeight;
  tip.style.left = `${scrollX + Math.max(left, 8)}px`;
  tip.style.top = `${scrollY + (fitsBelow ? box.bottom + 6 : box.top - tip.offsetHeight - 6)}px`;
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
      () => "The browser does not let this page copy. Use Save.",
    );
    clearTimeout(clearing);
    clearing = setTimeout(() => { status.textContent = ""; }, 4000);
  });
}

// Print. Paper cannot scroll, so a wide table is printed in parts, each with the names of its rows.

// How many letters fit beside the row names on A4 or Letter, and how many an interval or a long text takes.
const PAGE_WIDTH = 90, INTERVAL_WIDTH = 15, TEXT_WIDTH = 24;

function columnsByPart(table, pageWidth) {
  const parts = [[]];
  let used = 0;
  for (let column = 1; column < table.rows[0].cells.length; column++) {
    const cells = [...table.rows].map(row => row.cells[column]);
    const longest = Math.max(...cells.flatMap(cell => cell.textContent.split(/\s+/)).map(word => word.length));
    const hasInterval = cells.some(cell => cell.querySelector("small"));
    const width = hasInterval ? Math.max(INTERVAL_WIDTH, 1.8 * longest) : Math.min(longest + 2, TEXT_WIDTH);
    if (used && used + width > pageWidth) {
      parts.push([]);
      used = 0;
    }
    parts.at(-1).push(column);
    used += width;
  }
  return parts;
}

function printInParts(table) {
  let parts = columnsByPart(table, PAGE_WIDTH);
  if (parts.length === 1) return;
  // The narrowest parts that are no more in number, so that the last is not left with one column.
  for (let width = PAGE_WIDTH - 5; width > 0; width -= 5) {
    const narrower = columnsByPart(table, width);
    if (narrower.length === parts.length) parts = narrower;
  }
  for (const columns of parts) {
    const part = table.cloneNode(true);
    part.className = "printed";
    for (const row of [...part.rows]) {
      row.replaceChildren(row.cells[0], ...columns.map(column => row.cells[column]));
      if (all("td", row).length && all("td", row).every(cell => !cell.textContent.trim())) row.remove();
    }
    table.parentElement.append(part);
  }
}

let openedForPrint = [];
addEventListener("beforeprint", () => {
  openedForPrint.push(...folded.filter(details => !details.open && !details.closest(".others:not([open])")));
  for (const details of openedForPrint) details.open = true;
  for (const part of all(".printed")) part.remove();
  for (const table of writtenRows.keys()) printInParts(table);
});
addEventListener("afterprint", () => {
  for (const details of openedForPrint.splice(0)) details.open = false;
  for (const part of all(".printed")) part.remove();
});

contents.open = !narrow.matches;
restore();
markPlace();
