// The page's controls. They only write the address, and all that is shown is then read from it.
const PER_PAGE = 50, MAX_PRINTED = 500, TYPING_PAUSE_MS = 200;
const byId = (id) => document.getElementById(id);
const number = (count) => count.toLocaleString("en");
let current, typing;

// A searched word or id tells of a post, and histories are synced. So the address says only that there is a
// search, and the tab's own state, which Back and a reload keep, holds it.
function readView(given) {
  const warnings = [];
  const view = { search: given.has("search") ? history.state?.search ?? "" : "" };
  if (given.has("search") && !view.search) {
    warnings.push("This view had a search, which an address does not keep. Type it again to get the same posts.");
  }
  for (const { key, options } of menus) view[key] = options.find(({ value }) => value === given.get(key)) ?? options[0];
  for (const [key, value] of given) {
    if (key !== "search" && key !== "page" && view[key]?.value !== value) {
      warnings.push(`The address asks for ${key} “${value}”, which this page does not have. That part is ignored.`);
    }
  }
  return { view, warnings, page: Number.parseInt(given.get("page"), 10) || 1 };
}

function writeAddress({ page = 1, isTyped = false } = {}) {
  const search = byId("search").value.trim() && byId("search").value, given = new URLSearchParams();
  for (const { key, select } of menus) if (select.selectedIndex > 0) given.set(key, select.value);
  if (search) given.set("search", "private");
  if (page > 1) given.set("page", page);
  const address = `#${given.toString().replaceAll("%3A", ":")}`;
  // One step back undoes a whole search, not its last letter.
  history[isTyped && history.state?.isTyped ? "replaceState" : "pushState"]({ search, isTyped }, "", address);
  show();
}

// Why the list may not be what the menus promise.
function viewWarnings(view, hidden) {
  const first = view.system.system, second = view.versus.system, warnings = [];
  const needs = ["error", "predicted", "pair", "order"].map((key) => [first, view[key]?.task]);
  for (const [system, task] of [...needs, [second, view.pair.task]]) {
    if (system && task && !answersOf(system, task)) {
      warnings.push(`${system.name} does not answer ${task.name}. Your choices are kept: change them, or the system.`);
    }
  }
  if (view.pair.task && !second) warnings.push(`Choose a second system for “${view.pair.text}”.`);
  const ordered = view.order?.task && answersOf(first, view.order.task);
  if (ordered && !ordered.confidence) {
    warnings.push(`${first.name} gives no probabilities for ${view.order.task.name}, so these posts are not in order of confidence.`);
  }
  if (hidden) warnings.push(`The filters hide ${number(hidden)} of the posts that the search finds.`);
  return [...new Set(warnings)];
}

function inWords(view) {
  const chosen = menus.filter(({ key }) => view[key].value).map(({ key, title }) => `${title}: ${view[key].text}`);
  if (view.doubt?.task && !view.order.rank) chosen.push("Order: most doubtful first");
  if (view.search) chosen.push(`Search: ${view.search}`);
  return chosen.join(" · ");
}

function tallyRow(view, posts, system, task) {
  const name = system.answerer.get(task.name), label = labelIn(view, task);
  const errors = posts.map((post) => errorsOf(system, task, post, label)).filter(Boolean);
  const counts = [errors, errors.filter((kinds) => kinds.length), posts.filter((post) => isUnanswered(system, task, post))];
  const who = element("td", "", name === system.name ? name : `${system.name} = ${name}`);
  if (ensembles.has(name)) who.append(element("small", "", ensembles.get(name)));
  return element("tr", "",
    Object.assign(element("th", "", label === null ? task.name : `${task.name}: ${task.labels[label]}`), { scope: "row" }),
    who, ...counts.map(({ length }) => element("td", "number", number(length))));
}

function drawPosts(start, count, advice = "") {
  const { view, posts } = current, drawn = posts.slice(start, start + count);
  byId("posts").replaceChildren(...drawn.map((post) => article(view, post)));
  const range = `Only ${listedUnit}s ${number(start + 1)} to ${number(start + drawn.length)} of ${number(posts.length)} are shown.`;
  for (const line of document.querySelectorAll(".range")) line.textContent = drawn.length < posts.length ? range + advice : "";
}

function drawPage() {
  drawPosts((current.page - 1) * PER_PAGE, PER_PAGE);
}

function drawForPrint() {
  if (current.posts.length <= MAX_PRINTED) return drawPosts(0, MAX_PRINTED);
  const start = (current.page - 1) * PER_PAGE, next = current.page + MAX_PRINTED / PER_PAGE;
  const more = start + MAX_PRINTED < current.posts.length ? ` For the next ones, print from page ${next}.` : "";
  drawPosts(start, MAX_PRINTED, ` A print holds at most ${MAX_PRINTED}, from the open page on.${more}`);
}

function show() {
  clearTimeout(typing);
  const { view, warnings, page } = readView(new URLSearchParams(location.hash.slice(1)));
  const { posts, hidden } = listPosts(view);
  const pages = Math.max(1, Math.ceil(posts.length / PER_PAGE));
  current = { view, posts, page: Math.min(Math.max(page, 1), pages) };

  for (const { key, select } of menus) {
    select.value = view[key].value;
    select.classList.toggle("set", select.selectedIndex > 0);
  }
  if (byId("search").value !== view.search) byId("search").value = view.search;
  byId("count").textContent = `${number(posts.length)} of ${number(allPosts.length)} ${listedUnit}s`;
  byId("chosen").textContent = inWords(view);
  byId("warnings").replaceChildren(...[...warnings, ...viewWarnings(view, hidden)].map((text) => element("p", "notice", text)));
  byId("tally").tBodies[0].replaceChildren(...tasks.flatMap((task) =>
    systemsOf(view).filter((system) => answersOf(system, task)).map((system) => tallyRow(view, posts, system, task))));
  Object.assign(byId("page"), { max: pages, value: current.page });
  byId("last").textContent = `of ${number(pages)}`;
  byId("pages").hidden = pages === 1;
  byId("previous").disabled = current.page === 1;
  byId("next").disabled = current.page === pages;
  byId("save").disabled = !posts.length;
  drawPage();
}

function turnTo(page) {
  writeAddress({ page });
  byId("count").focus();
}

function clearFilters() {
  for (const { select, options } of menus) if (options.some(({ keeps }) => keeps)) select.selectedIndex = 0;
  byId("search").value = "";
  writeAddress();
}

function saveIds() {
  const lines = current.posts.map((post) => `"${data.savedIds[post].replaceAll('"', '""')}"\n`);
  const href = URL.createObjectURL(new Blob(["row_id\n", ...lines], { type: "text/csv;charset=utf-8" }));
  Object.assign(document.createElement("a"), { href, download: "ids.csv" }).click();
}

for (const menu of menus) {
  const id = `menu-${menus.indexOf(menu)}`, options = menu.options.map(({ text, value }) => new Option(text, value));
  menu.select = Object.assign(element("select", "", ...options), { id, name: menu.key });
  menu.select.addEventListener("change", () => writeAddress());
  byId("actions").before(element("div", "control", Object.assign(element("label", "", menu.title), { htmlFor: id }), menu.select));
}
byId("search").addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(() => writeAddress({ isTyped: true }), TYPING_PAUSE_MS);
});
byId("controls").addEventListener("submit", (event) => {
  event.preventDefault();
  writeAddress({ isTyped: true });
  byId("count").focus();
});
byId("clear").addEventListener("click", clearFilters);
byId("save").addEventListener("click", saveIds);
byId("previous").addEventListener("click", () => turnTo(current.page - 1));
byId("next").addEventListener("click", () => turnTo(current.page + 1));
byId("page").addEventListener("change", () => turnTo(Number(byId("page").value)));
addEventListener("beforeprint", drawForPrint);
addEventListener("afterprint", drawPage);
// An address that is edited by hand sends this event too.
addEventListener("popstate", show);
// After Back, a browser may fill in the menus by itself, later than this script runs.
addEventListener("pageshow", show);
show();
