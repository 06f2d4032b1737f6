// The study's data, the menus that it gives, and which posts a view lists. A post is its index.
"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const { ids, texts, columns, tasks } = data;
// A user's last post stands for them in a task of users. With no other task, only those are listed.
const timelines = new Map(data.timelines.map((timeline) => [timeline.at(-1), timeline]));
const listsUsers = tasks.every((task) => task.unit === "user"), listedUnit = listsUsers ? "user" : "post";
const allPosts = ids.map((_, post) => post).filter((post) => !listsUsers || timelines.has(post));
const postsOf = (post) => (listsUsers ? timelines.get(post) : [post]);
const postOfId = new Map(allPosts.flatMap((listed) => postsOf(listed).map((post) => [ids[post], listed])));
const hasTask = (post, task) => task.unit === "post" || timelines.has(post);
const ensembles = new Map(data.ensembles);
for (const task of tasks) {
  task.answers = new Map(task.answers);
  // The most doubtful come first, in the map as in the list.
  task.doubtsOf = new Map(task.doubts.map(({ post }) => [post, []]));
  for (const [rank, doubt] of task.doubts.entries()) task.doubtsOf.get(doubt.post).push({ ...doubt, rank });
}
const systems = data.systems.map(([name, byTask]) => ({ name, answerer: new Map(byTask) }));
const answersOf = (system, task) => task.answers.get(system?.answerer.get(task.name));

// A view holds the chosen option of each menu, by the menu's key, and `search`.
const systemsOf = (view) => [view.system.system, view.versus.system].filter(Boolean);
const labelIn = (view, task) => (view.label?.task === task ? view.label.place : null);

// The kinds of error, or null if the post is not scored. With a label of a checklist, only that label's.
function errorsOf(system, task, post, label = null) {
  const answers = answersOf(system, task), bits = answers?.errors[post] ?? null;
  if (bits === null) return null;
  if (label === null) return task.errorKinds.filter((_, place) => bits & (1 << place));
  const wanted = task.gold[post].includes(label), given = answers.said[post].includes(label);
  const [missed, extra, highRiskMissed] = task.errorKinds;
  if (wanted === given) return [];
  if (given) return [extra];
  return task.highRisk.includes(task.labels[label]) ? [missed, highRiskMissed] : [missed];
}

const isUnanswered = (system, task, post) => task.gold[post] !== null && answersOf(system, task)?.said[post] === null;
const shownLabels = (gold, said) => [...new Set([...(gold ?? []), ...said])].sort((a, b) => a - b);

function confidenceOf(system, task, post, label = null) {
  const answers = answersOf(system, task), whole = answers?.confidence?.[post] ?? null;
  if (whole === null || label === null) return whole;
  return answers.ofLabels[post][shownLabels(task.gold[post], answers.said[post]).indexOf(label)] ?? null;
}

function doubtsOf(view, task, post) {
  const label = labelIn(view, task), doubts = task.doubtsOf.get(post) ?? [];
  return label === null ? doubts : doubts.filter((doubt) => doubt.label === task.labels[label]);
}

// An option has `value` for the address and `text` for the menu; a filter's also `keeps(view, post)`.
// No menu depends on another, so no choice can make an option vanish.
const nothing = (text) => ({ value: "", text });
const ofTask = (task, name, more) => ({
  value: `${task.name}:${name}`, text: tasks.length > 1 ? `${task.name}: ${name}` : name, task, ...more,
});

function answerOptions(answerOf, ifNull) {
  return tasks.flatMap((task) => {
    const option = (name, holds) => ofTask(task, name, { keeps: (view, post) => hasTask(post, task) && holds(answerOf(view, task)?.[post]) });
    const options = task.labels.map((label, place) => option(label, (answer) => answer?.includes(place)));
    if (task.kind !== "choice") {
      options.push(option("(some)", (answer) => answer?.length > 0), option("(none)", (answer) => answer?.length === 0));
    }
    return [...options, option(ifNull, (answer) => answer === null)];
  });
}

function errorOptions() {
  const errors = (view, task, post) => errorsOf(view.system.system, task, post, labelIn(view, task));
  const general = {
    "any error": (view, among, post) => among.some((task) => errors(view, task, post)?.length),
    "no error": (view, among, post) => among.some((task) => errors(view, task, post))
      && !among.some((task) => errors(view, task, post)?.length || isUnanswered(view.system.system, task, post)),
    "no answer": (view, among, post) => among.some((task) => isUnanswered(view.system.system, task, post)),
  };
  const overall = Object.entries(general).map(([name, holds]) => ({
    value: name, text: name, keeps: (view, post) => holds(view, view.label?.task ? [view.label.task] : tasks, post),
  }));
  const perTask = tasks.flatMap((task) => [
    ...Object.entries(general).map(([name, holds]) => ofTask(task, name, { keeps: (view, post) => holds(view, [task], post) })),
    ...task.errorKinds.map((kind) => ofTask(task, kind, { keeps: (view, post) => errors(view, task, post)?.includes(kind) })),
  ]);
  return tasks.length > 1 ? [...overall, ...perTask] : perTask;
}

function labelOptions(task) {
  const keeps = (place) => (view, post) => task.gold[post]?.includes(place)
    || systemsOf(view).some((system) => answersOf(system, task)?.said[post]?.includes(place))
    || (view.doubt?.task === task && doubtsOf(view, task, post).length > 0);
  return task.labels.map((label, place) => ofTask(task, label, { place, keeps: keeps(place) }));
}

function pairOptions(task) {
  function differ(view, post) {
    const both = [view.system, view.versus].map(({ system }) => answersOf(system, task)), label = labelIn(view, task);
    if (!both.every((answers) => answers?.said[post])) return false;
    const [first, second] = both.map(({ said, places }) =>
      (label === null ? JSON.stringify([[...said[post]].sort(), places?.[post].map(String).sort()]) : said[post].includes(label)));
    return first !== second;
  }
  const wrong = (...expected) => (view, post) => [view.system, view.versus].every(({ system }, side) => {
    const errors = errorsOf(system, task, post, labelIn(view, task));
    return errors !== null && errors.length > 0 === expected[side];
  });
  return Object.entries({
    "answers differ": differ,
    "only the first is right": wrong(false, true),
    "only the second is right": wrong(true, false),
    "both are wrong": wrong(true, true),
  }).map(([name, keeps]) => ofTask(task, name, { keeps }));
}

const doubtOption = (task) => ({
  value: task.name, text: task.name, task, keeps: (view, post) => doubtsOf(view, task, post).length > 0,
});

// An order gives each post a rank, or null to put it last.
function orderOptions(task) {
  const rank = (sign) => (view, post) => {
    const confidence = confidenceOf(view.system.system, task, post, labelIn(view, task));
    return confidence === null ? null : sign * confidence;
  };
  return [ofTask(task, "most confident first", { rank: rank(-1) }), ofTask(task, "least confident first", { rank: rank(1) })];
}

function columnMenu({ name, values }) {
  const sorted = [...new Set(values)].sort(new Intl.Collator("en", { numeric: true }).compare);
  // A value can tell of a post or its writer, and histories are synced. So the address holds only its place.
  const options = sorted.map((value, place) => ({ value: `${place + 1}`, text: value, keeps: (_, post) => values[post] === value }));
  return { key: `column:${name}`, title: name, options: [nothing("any"), ...options] };
}

const systemOptions = systems.map((system) => ({ value: system.name, text: system.name, system }));
const labelled = tasks.filter((task) => task.kind !== "spans");
// The first option of a menu is its default.
const menus = [
  { key: "system", title: "System", options: systemOptions },
  { key: "error", title: "Kind of error", options: [nothing(`all ${listedUnit}s`), ...errorOptions()] },
  { key: "gold", title: "Gold", options: [nothing("any"), ...answerOptions((_, task) => task.gold, "(not annotated)")] },
  { key: "predicted", title: "Predicted", options: [
    nothing("any"), ...answerOptions((view, task) => answersOf(view.system.system, task)?.said, "(no answer)")] },
  { key: "label", title: "Checklist label", options: [
    nothing("any"), ...tasks.filter((task) => task.kind === "checklist").flatMap(labelOptions)] },
  ...columns.filter((column) => column.hasMenu).map(columnMenu),
  { key: "doubt", title: "Labels to look at again", options: [nothing(`all ${listedUnit}s`), ...labelled.map(doubtOption)] },
  { key: "versus", title: "Second system", options: [nothing("none"), ...systemOptions] },
  { key: "pair", title: "Of the two", options: [nothing(`all ${listedUnit}s`), ...tasks.flatMap(pairOptions)] },
  { key: "order", title: "Order", options: [nothing("default"), ...labelled.flatMap(orderOptions)] },
].filter(({ key, options }) => key === "system" || options.length > 1);

const searchTerms = (search) => [...search.matchAll(/["“”]([^"“”]+)["“”]|[^\s"“”]+/g)]
  .map(([word, phrase]) => (phrase ?? word).trim()).filter(Boolean);

// A term as a pattern, whatever the post's case, spaces, apostrophes and way of storing accents.
function pattern(term) {
  const source = (form) => term.normalize(form).replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&")
    .replace(/['’‘]/g, "['’‘]").replace(/\s+/g, "\\s+");
  return new RegExp([...new Set(["NFC", "NFD"].map(source))].join("|"), "giu");
}

// The posts that a search names, if it is an id or a list of ids.
function namedPosts(search) {
  const whole = search.trim(), listed = whole.split(/[\s,"]+/).filter(Boolean);
  if (postOfId.has(whole)) return new Set([postOfId.get(whole)]);
  return new Set(listed.every((id) => postOfId.has(id)) ? listed.map((id) => postOfId.get(id)) : []);
}

// The posts of a view in their order, and how many that the search found are hidden by a filter.
function listPosts(view) {
  const patterns = searchTerms(view.search).map(pattern), named = namedPosts(view.search);
  const searched = [texts, ids, ...columns.filter((column) => !column.hasMenu).map((column) => column.values)];
  const found = allPosts.filter((post) => named.has(post)
    || patterns.every((term) => searched.some((cells) => postsOf(post).some((part) => cells[part].search(term) >= 0))));
  const filters = menus.map(({ key }) => view[key].keeps).filter(Boolean);
  const posts = found.filter((post) => filters.every((keeps) => keeps(view, post)));
  const byDoubt = (_, post) => doubtsOf(view, view.doubt.task, post)[0].rank;
  const rank = view.order?.rank ?? (view.doubt?.task ? byDoubt : () => 0);
  const ranks = new Map(posts.map((post) => [post, rank(view, post) ?? Number.MAX_VALUE]));
  posts.sort((a, b) => named.has(b) - named.has(a) || ranks.get(a) - ranks.get(b));
  return { posts, hidden: patterns.length ? found.length - posts.length : 0 };
}
