// Drawing one post.

// Strings become text nodes, so that a post is never read as markup.
function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

function highlighted(view, system, post) {
  const text = texts[post], quoting = tasks.filter((task) => task.kind === "spans");
  // Places count Unicode characters; a string's own indices count an emoji twice.
  const indices = [0];
  for (const character of text) indices.push(indices.at(-1) + character.length);
  const inText = (places) => places.map((place) => place.map((offset) => indices[offset] ?? text.length));
  const marks = {
    gold: inText(quoting.flatMap((task) => task.places[post])),
    predicted: inText(quoting.flatMap((task) => answersOf(system, task)?.places[post] ?? [])),
    found: runSearch(view.search).patterns.flatMap((term) =>
      [...text.matchAll(term)].map((match) => [match.index, match.index + match[0].length])),
  };
  const cuts = [...new Set([0, text.length, ...Object.values(marks).flat(2)])].sort((a, b) => a - b);
  const pieces = cuts.slice(1).map((end, index) => {
    const start = cuts[index], piece = text.slice(start, end);
    const classes = Object.keys(marks).filter((name) => marks[name].some(([from, to]) => from <= start && end <= to));
    return classes.length ? element("mark", classes.join(" "), piece) : piece;
  });
  return Object.assign(element("p", "post", ...pieces), { dir: "auto" });
}

// Each system's evidence gets a copy of the post, since two underlines cannot be told apart.
function copies(view, post) {
  const quoting = systemsOf(view).filter((system) => tasks.some((task) => answersOf(system, task)?.places));
  if (systemsOf(view).length < 2 || !quoting.length) return highlighted(view, view.system.system, post);
  return element("div", "copies", ...quoting.map((system) =>
    element("div", "", element("small", "soft", `Evidence predicted by ${system.name}`), highlighted(view, system, post))));
}

const remark = (text) => element("span", "soft", text);
const figure = (confidence, of = "") => (confidence === null ? [] : [" ", element("small", "confidence", of + confidence.toFixed(3))]);
const listed = (items) => (items.length ? element("ul", "", ...items) : remark("(none)"));
const plainItems = (task, answer) => answer.map((item) => element("li", "", task.kind === "spans" ? `“${item}”` : task.labels[item]));

function checklistItems(system, task, post) {
  const gold = task.gold[post], said = answersOf(system, task).said[post];
  return shownLabels(gold, said).map((label) => {
    const name = task.labels[label];
    const confidence = figure(confidenceOf(system, task, post, [label]), said.includes(label) ? "" : "absent: ");
    if (gold === null || gold.includes(label) === said.includes(label)) return element("li", "", name, ...confidence);
    const fault = said.includes(label) ? "extra" : "missed";
    return element("li", fault, element("span", "error", fault), " ", element("span", "name", name), ...confidence);
  });
}

function answerCell(system, task, post) {
  const said = answersOf(system, task)?.said[post];
  if (said === undefined) return [remark("(does not predict this task)")];
  if (said === null) return [element("span", "error", worded("no answer"))];
  const items = task.kind === "checklist" ? checklistItems(system, task, post) : plainItems(task, said);
  if (task.kind === "choice") items[0].append(...figure(confidenceOf(system, task, post)));
  // A checklist's missed and extra labels, its first two kinds, are marked one by one.
  const marked = task.kind === "checklist" ? task.errorKinds.slice(0, 2) : [];
  const kinds = (errorsOf(system, task, post) ?? []).filter((kind) => !marked.includes(kind));
  const whole = task.kind === "checklist" ? figure(confidenceOf(system, task, post), "overall: ") : [];
  return [listed(items), ...kinds.flatMap((kind) => [element("span", "error", worded(kind)), " "]), ...whole];
}

function doubtLine(task, { label, labelled, suggested, probability, agreeing, systems: voices }) {
  return element("p", "doubt", `Check ${task.name}${label ? `, ${label}` : ""}: the gold label is ${labelled}, but ${agreeing} `
    + `of ${counted(voices, "system")} predicted ${suggested}. The mean probability of ${labelled} is ${probability.toFixed(3)}.`);
}

// The system whose words are shown for this one: itself, or the first member of its ensemble that weighs words.
function wordSource(system, task) {
  const name = system.answerer.get(task.name);
  return (ensembles.get(name)?.systems ?? [name]).find((member) => task.words.has(member));
}

const wordChip = ([word, weight]) => element("span", "word",
  element("bdi", "", word), " ", element("small", "", `${weight > 0 ? "+" : "−"}${Math.abs(weight).toFixed(2)}`));

function wordLines(view, source, task, post) {
  const weighed = task.words.get(source)?.[post], said = task.answers.get(source).said[post], only = labelsIn(view, task);
  if (weighed === null) return [element("li", "soft", `The words for ${task.name} were not computed, to keep this large page fast.`)];
  const shown = (weighed ?? []).filter(([label]) => !only.length || only.includes(label));
  shown.sort(([first], [second]) => said.includes(second) - said.includes(first));
  return shown.map(([label, words]) => element("li", "",
    `${said.includes(label) ? "For" : "Against"} ${task.labels[label]}${tasks.length > 1 ? ` (${task.name})` : ""}: `,
    ...(words.length ? words.flatMap((word) => [wordChip(word), " "]) : [remark("(no word)")])));
}

// The words explain their own system's prediction, which can differ from its ensemble's.
function wordSections(view, post) {
  const shown = tasks.flatMap((task) => systemsOf(view).map((system) => (
    { task, source: wordSource(system, task), name: system.answerer.get(task.name) }))).filter(({ source }) => source);
  return [...new Set(shown.map(({ source }) => source))].flatMap((source) => {
    const ofSource = shown.filter((entry) => entry.source === source);
    const lines = [...new Set(ofSource.map(({ task }) => task))].flatMap((task) => wordLines(view, source, task, post));
    const within = [...new Set(ofSource.map(({ name }) => name))].filter((name) => name !== source);
    const title = `Words that weighed most in the prediction of ${source}${within.length ? `, one member of ${within.join(" and ")}` : ""}`;
    return lines.length ? element("section", "words", element("h4", "", title), element("ul", "", ...lines)) : [];
  });
}

// A user's posts: for each system and task those that weighed most, and then all of them.
function userPosts(view, last) {
  const timeline = timelines.get(last);
  const shown = (place, share = "") => element("div", "",
    element("small", "soft", `Post ${place + 1} of ${timeline.length}, id ${ids[timeline[place]]}${share}`),
    highlighted(view, view.system.system, timeline[place]));
  const evidence = tasks.flatMap((task) => systemsOf(view).flatMap((system) => {
    const weightiest = answersOf(system, task)?.weightiest?.[last];
    return weightiest ? element("section", "evidence", element("h4", "", `Posts that contributed most to the prediction of ${system.name} for ${task.name}`),
      ...weightiest.map(([place, share]) => shown(place, `: ${Math.round(100 * share)}% of the total`))) : [];
  }));
  const all = element("details", "timeline", element("summary", "", `Show this user's ${counted(timeline.length, "post")}`));
  // Drawn only when opened, as one user can have thousands.
  all.addEventListener("toggle", () => all.append(...timeline.map((_, place) => shown(place))), { once: true });
  return [...evidence, all];
}

function article(view, post) {
  const shown = systemsOf(view);
  const head = element("tr", "", ...["Task", "Gold label", ...shown.map(({ name }) => `Predicted by ${name}`)].map((name) => element("th", "", name)));
  const rows = tasks.filter((task) => hasTask(post, task)).map((task) => element("tr", "",
    Object.assign(element("th", "", task.unit === listedUnit ? task.name : `${task.name} (user)`), { scope: "row" }),
    element("td", "", task.gold[post] === null ? remark("(not annotated)") : listed(plainItems(task, task.gold[post]))),
    ...shown.map((system) => element("td", "", ...answerCell(system, task, post)))));
  const further = columns.filter(({ values }) => values[post]).map(({ name, values }) => `${name}: ${values[post]}`);
  const doubts = view.doubt?.task ? doubtsOf(view, view.doubt.task, post) : [];
  return element("article", "",
    element("div", "title", element("h3", "", ids[post]), remark(further.join(" · "))),
    listsUsers ? "" : copies(view, post),
    element("table", "", element("thead", "", head), element("tbody", "", ...rows)),
    ...doubts.map((doubt) => doubtLine(view.doubt.task, doubt)),
    ...wordSections(view, post),
    ...(timelines.has(post) ? userPosts(view, post) : []));
}
