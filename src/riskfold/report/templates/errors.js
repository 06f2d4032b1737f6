// The page's controls. They only write the address, and all that is shown is then read from it.
const PER_PAGE = 50, MAX_PRINTED = 500, TYPING_PAUSE_MS = 200;
const byId = (id) => document.getElementById(id);
const typedSearch = () => byId("search").value.trim() && byId("search").value;
let current, typing;
// How the search was last edited: "longer" or "shorter", or null once the reader has finished with it.
let lastEdit = null;

// A searched word or id tells of a post, and histories are synced. So the address says only that there is a
// search, and the tab's own state, which Back and a reload keep, holds it.
function readView(given) {
  const warnings = [];
  const view = { search: given.has("search") ? history.state?.search ?? "" : "" };
  if (given.has("search") && !view.search) {
    warnings.push("This view included a search. Links and bookmarks do not store searches, so type it again.");
  }
  for (const { key, options } of menus) view[key] = options.find(({ value }) => value === given.get(key)) ?? options[0];
  for (const [key, value] of given) {
    if (key !== "search" && key !== "page" && view[key]?.value !== value) {
      warnings.push(`The link asks for ${key} “${value}”, which this study does not have. That filter is ignored.`);
    }
  }
  return { view, warnings, page: Number.parseInt(given.get("page"), 10) || 1 };
}

function writeAddress({ page = 1, isTyped = false } = {}) {
  const search = typedSearch(), given = new URLSearchParams();
  for (const { key, select } of menus) if (select.selectedIndex > 0) given.set(key, select.value);
  if (search) given.set("search", "private");
  if (page > 1) given.set("page", page);
  const address = `#${given.toString().replaceAll("%3A", ":")}`;
  const before = current.view.search;
  if (address === (location.hash || "#") && search === before) return show();
  // One step back undoes a whole search, not its last letter. Deleting or replacing it starts another step.
  const edit = search.startsWith(before) ? "longer" : before.startsWith(search) ? "shorter" : null;
  const continues = isTyped && lastEdit && (edit === "longer" || edit === lastEdit);
  history[continues ? "replaceState" : "pushState"]({ search }, "", address);
  lastEdit = isTyped ? edit ?? "longer" : null;
  show();
  // A new list is read from its start.
  if (byId("count").getBoundingClientRect().top < 0) byId("count").scrollIntoView();
}

// Applies what was typed in the last moment, so that nothing acts on the list before. Says if there was any.
function finishTyping() {
  const isPending = typedSearch() !== current.view.search;
  if (isPending) writeAddress({ isTyped: true });
  lastEdit = null;
  return isPending;
}

function inWords(view, search) {
  const chosen = menus.filter(({ key }) => view[key].value).map(({ key, title }) => `${title}: ${view[key].text}`);
  if (view.doubt?.task && !view.order.rank) chosen.push("Sort order: most doubtful first");
  if (view.search) chosen.push(`Search: ${search.idCount ? counted(search.idCount, "id") : view.search}`);
  const judged = view.error.value ? errorTasks(view) : [];
  if (judged.some((task) => labelsIn(view, task).length) || (!view.error.task && judged.length && judged.length < tasks.length)) {
    chosen.push(`Only errors on ${judged.map((task) => scopeOf(view, task)).join(" and ")} count`);
  }
  return chosen.join(" · ");
}

function scopeOf(view, task) {
  const names = labelsIn(view, task).map((label) => task.labels[label]);
  return names.length ? `${task.name}: ${names.join(", ")}` : task.name;
}

function tallyRow(view, posts, system, task) {
  const name = system.answerer.get(task.name), labels = labelsIn(view, task);
  const errors = posts.map((post) => errorsOf(system, task, post, labels)).filter(Boolean);
  const counts = [errors, errors.filter((kinds) => kinds.length), posts.filter((post) => isUnanswered(system, task, post))];
  const who = element("td", "", name === system.name ? name : `${system.name} = ${name}`);
  if (ensembles.has(name)) who.append(element("small", "", ensembles.get(name).description));
  return element("tr", "",
    Object.assign(element("th", "", scopeOf(view, task)), { scope: "row" }),
    who, ...counts.map(({ length }) => element("td", "number", number(length))));
}

function drawPosts(start, count, advice = "") {
  const { view, posts } = current, drawn = posts.slice(start, start + count);
  byId("posts").replaceChildren(...drawn.map((post) => article(view, post)));
  const range = `Showing ${listedUnit}s ${number(start + 1)} to ${number(start + drawn.length)} of ${number(posts.length)}.`;
  for (const line of document.querySelectorAll(".range")) line.textContent = drawn.length < posts.length ? range + advice : "";
}

function drawPage() {
  drawPosts((current.page - 1) * PER_PAGE, PER_PAGE);
}

function drawForPrint() {
  finishTyping();
  if (current.posts.length <= MAX_PRINTED) return drawPosts(0, MAX_PRINTED);
  const start = (current.page - 1) * PER_PAGE, next = current.page + MAX_PRINTED / PER_PAGE;
  const more = start + MAX_PRINTED < current.posts.length ? ` To print more, go to page ${next} and print again.` : "";
  drawPosts(start, MAX_PRINTED, ` A printout has at most ${MAX_PRINTED} ${listedUnit}s, starting at the current page.${more}`);
}

function show() {
  clearTimeout(typing);
  const { view, warnings, page } = readView(new URLSearchParams(location.hash.slice(1)));
  const { posts, search } = listPosts(view);
  const pages = Math.max(1, Math.ceil(posts.length / PER_PAGE));
  current = { view, posts, page: Math.min(Math.max(page, 1), pages) };

  for (const { key, select } of menus) {
    select.value = view[key].value;
    select.classList.toggle("set", select.selectedIndex > 0);
  }
  if (typedSearch() !== view.search) byId("search").value = view.search;
  byId("count").textContent = `${number(posts.length)} of ${number(allPosts.length)} ${listedUnit}s`;
  byId("chosen").textContent = inWords(view, search);
  byId("warnings").replaceChildren(...[...warnings, ...viewWarnings(view, search, posts)].map((text) => element("p", "notice", text)));
  Object.assign(byId("empty"), { hidden: posts.length > 0, textContent: posts.length ? "" : whyEmpty(view, search) });
  byId("tally").hidden = !posts.length;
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
  // A page of the list before means nothing in a new one.
  if (!finishTyping()) writeAddress({ page });
  byId("count").focus();
}

function clearFilters() {
  for (const { select, options } of menus) if (options.some(({ keeps }) => keeps)) select.selectedIndex = 0;
  byId("search").value = "";
  writeAddress();
}

function saveIds() {
  finishTyping();
  if (!current.posts.length) return;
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
  // The new search may find posts where the last one found none.
  byId("save").disabled = false;
  typing = setTimeout(() => writeAddress({ isTyped: true }), TYPING_PAUSE_MS);
});
byId("search").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  event.preventDefault();
  finishTyping();
  byId("count").focus();
});
byId("search").addEventListener("focus", () => { lastEdit = null; });
byId("skip").addEventListener("click", () => byId("count").focus());
byId("clear").addEventListener("click", clearFilters);
byId("save").addEventListener("click", saveIds);
byId("previous").addEventListener("click", () => turnTo(current.page - 1));
byId("next").addEventListener("click", () => turnTo(current.page + 1));
byId("page").addEventListener("change", () => turnTo(Number(byId("page").value)));
addEventListener("beforeprint", drawForPrint);
addEventListener("afterprint", drawPage);
// An address that is edited by hand sends this event too.
addEventListener("popstate", () => {
  lastEdit = null;
  show();
});
// After Back, a browser may fill in the menus by itself, later than this script runs.
addEventListener("pageshow", show);
show();
