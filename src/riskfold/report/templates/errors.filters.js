// The study's data, the menus that it gives, and which posts a view lists. A post is its index.
"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const { ids, texts, columns, tasks } = data;
// A user's last post stands for them in a task of users. With no other task, only those are listed.
const timelines = new Map(data.timelines.map((timeline) => [timeline.at(-1), timeline]));
const listsUsers = tasks.every((task) => task.unit === "user"), listedUnit = listsUsers ? "user" : "post";
const allPosts = ids.map((_, post) => post).filter((post) => !listsUsers || timelines.has(post));
const postsOf = (post) => (listsUsers ? timelines.get(post) : [post]);
const hasTask = (post, task) => task.unit === "post" || timelines.has(post);
const ensembles = new Map(data.ensembles);
for (const task of tasks) {
  task.answers = new Map(task.answers);
  task.words = new Map(task.words);
  // The most doubtful come first, in the map as in the list.
  task.doubtsOf = new Map(task.doubts.map(({ post }) => [post, []]));
  for (const [rank, doubt] of task.doubts.entries()) task.doubtsOf.get(doubt.post).push({ ...doubt, rank });
}
const systems = data.systems.map(([name, byTask]) => ({ name, answerer: new Map(byTask) }));
const answersOf = (system, task) => task.answers.get(system?.answerer.get(task.name));

// A view holds the chosen option of each menu, by the menu's key, and `search`.
const systemsOf = (view) => [view.system.system, view.versus.system].filter(Boolean);

// The labels of a checklist that the filters name. Errors, comparisons and confidence are then of these alone.
function labelsIn(view, task) {
  if (task.kind !== "checklist") return [];
  const naming = view.label?.task === task ? [view.label] : [view.gold, view.predicted];
  return [...new Set(naming.filter((option) => option.task === task && "place" in option).map(({ place }) => place))];
}

// The tasks in which "any error" looks: those that the filters name, or else all.
function tasksIn(view) {
  const naming = view.label?.task ? [view.label] : [view.gold, view.predicted];
  const named = tasks.filter((task) => naming.some((option) => option.task === task));
  return named.length ? named : tasks;
}

// The kinds of error, or null if the post is not scored. With labels of a checklist, only theirs.
function errorsOf(system, task, post, labels = []) {
  const answers = answersOf(system, task), bits = answers?.errors[post] ?? null;
  if (bits === null) return null;
  if (!labels.length) return task.errorKinds.filter((_, place) => bits & (1 << place));
  const [missed, extra, highRiskMissed] = task.errorKinds;
  return labels.flatMap((label) => {
    const wanted = task.gold[post].includes(label), given = answers.said[post].includes(label);
    if (wanted === given) return [];
    if (given) return [extra];
    return task.highRisk.includes(task.labels[label]) ? [missed, highRiskMissed] : [missed];
  });
}

const isUnanswered = (system, task, post) => task.gold[post] !== null && answersOf(system, task)?.said[post] === null;
const shownLabels = (gold, said) => [...new Set([...(gold ?? []), ...said])].sort((a, b) => a - b);

function confidenceOf(system, task, post, labels = []) {
  const answers = answersOf(system, task), whole = answers?.confidence?.[post] ?? null;
  if (whole === null || !labels.length) return whole;
  const shown = shownLabels(task.gold[post], answers.said[post]);
  const known = answers.ofLabels[post].filter((_, place) => labels.includes(shown[place]));
  return known.length ? Math.min(...known) : null;
}

function doubtsOf(view, task, post) {
  const names = labelsIn(view, task).map((label) => task.labels[label]), doubts = task.doubtsOf.get(post) ?? [];
  return names.length ? doubts.filter((doubt) => names.includes(doubt.label)) : doubts;
}

// An option has `value` for the address and `text` for the menu; a filter's also `keeps(view, post)`.
// No menu depends on another, so no choice can make an option vanish.
const nothing = (text) => ({ value: "", text });
const ofTask = (task, name, more, text = name) => ({
  value: `${task.name}:${name}`, text: tasks.length > 1 ? `${task.name}: ${text}` : text, task, ...more,
});
// Bookmarks hold the names on the left, so only what the reader sees may be reworded.
const WORDING = {
  "no answer": "no prediction",
  "(no answer)": "(no prediction)",
  "(some)": "(at least one)",
  "too low": "predicted too low",
  "too high": "predicted too high",
  "high risk missed": "high-risk label missed",
  "missed label": "missed label (false negative)",
  "extra label": "extra label (false positive)",
  "answers differ": "the predictions differ",
};
const worded = (name) => WORDING[name] ?? name;
const wordedOption = (task, name, more) => ofTask(task, name, more, worded(name));

function answerOptions(answerOf, ifNull) {
  return tasks.flatMap((task) => {
    const keeping = (holds) => (view, post) => hasTask(post, task) && holds(answerOf(view, task)?.[post]);
    const option = (name, holds) => wordedOption(task, name, { keeps: keeping(holds) });
    const options = task.labels.map((label, place) =>
      ofTask(task, label, { place, keeps: keeping((answer) => answer?.includes(place)) }));
    if (task.kind !== "choice") {
      options.push(option("(some)", (answer) => answer?.length > 0), option("(none)", (answer) => answer?.length === 0));
    }
    return [...options, option(ifNull, (answer) => answer === null)];
  });
}

function errorOptions() {
  const errors = (view, task, post) => errorsOf(view.system.system, task, post, labelsIn(view, task));
  const general = {
    "any error": (view, among, post) => among.some((task) => errors(view, task, post)?.length),
    "no error": (view, among, post) => among.some((task) => errors(view, task, post))
      && !among.some((task) => errors(view, task, post)?.length || isUnanswered(view.system.system, task, post)),
    "no answer": (view, among, post) => among.some((task) => isUnanswered(view.system.system, task, post)),
  };
  const overall = Object.entries(general).map(([name, holds]) => ({
    value: name, text: worded(name), keeps: (view, post) => holds(view, tasksIn(view), post),
  }));
  const perTask = tasks.flatMap((task) => [
    ...Object.entries(general).map(([name, holds]) => wordedOption(task, name, { keeps: (view, post) => holds(view, [task], post) })),
    ...task.errorKinds.map((kind) => wordedOption(task, kind, { kind, keeps: (view, post) => errors(view, task, post)?.includes(kind) })),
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
    const both = [view.system, view.versus].map(({ system }) => answersOf(system, task)), labels = labelsIn(view, task);
    if (!both.every((answers) => answers?.said[post])) return false;
    const [first, second] = both.map(({ said, places }) => JSON.stringify(labels.length
      ? labels.map((label) => said[post].includes(label)) : [[...said[post]].sort(), places?.[post].map(String).sort()]));
    return first !== second;
  }
  const wrong = (...expected) => (view, post) => [view.system, view.versus].every(({ system }, side) => {
    const errors = errorsOf(system, task, post, labelsIn(view, task));
    return errors !== null && errors.length > 0 === expected[side];
  });
  return Object.entries({
    "answers differ": differ,
    "only the first is right": wrong(false, true),
    "only the second is right": wrong(true, false),
    "both are wrong": wrong(true, true),
  }).map(([name, keeps]) => wordedOption(task, name, { keeps }));
}

const doubtOption = (task) => ({
  value: task.name, text: task.name, task, keeps: (view, post) => doubtsOf(view, task, post).length > 0,
});

// An order gives each post a rank, or null to put it last.
function orderOptions(task) {
  const rank = (sign) => (view, post) => {
    const confidence = confidenceOf(view.system.system, task, post, labelsIn(view, task));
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
  { key: "error", title: "Type of error", options: [nothing(`all ${listedUnit}s`), ...errorOptions()] },
  { key: "gold", title: "Gold label", options: [nothing("any"), ...answerOptions((_, task) => task.gold, "(not annotated)")] },
  { key: "predicted", title: "Prediction", options: [
    nothing("any"), ...answerOptions((view, task) => answersOf(view.system.system, task)?.said, "(no answer)")] },
  { key: "label", title: "Checklist label (gold or predicted)", options: [
    nothing("any"), ...tasks.filter((task) => task.kind === "checklist").flatMap(labelOptions)] },
  ...columns.filter((column) => column.hasMenu).map(columnMenu),
  { key: "doubt", title: "Possibly wrong gold labels", options: [nothing(`all ${listedUnit}s`), ...labelled.map(doubtOption)] },
  { key: "versus", title: "Second system", options: [nothing("none"), ...systemOptions] },
  { key: "pair", title: "Compare the two systems", options: [nothing(`all ${listedUnit}s`), ...tasks.flatMap(pairOptions)] },
  { key: "order", title: "Sort order", options: [nothing("default"), ...labelled.flatMap(orderOptions)] },
].filter(({ key, options }) => key === "system" || options.length > 1);

const filtersOf = (view) => menus.filter(({ key }) => view[key].keeps);
const passing = (view, filters, posts) => posts.filter((post) => filters.every(({ key }) => view[key].keeps(view, post)));

// The posts of a view in their order, and what its search found before the filters.
function listPosts(view) {
  const search = runSearch(view.search), { named } = search;
  const posts = passing(view, filtersOf(view), search.found);
  const byDoubt = (_, post) => doubtsOf(view, view.doubt.task, post)[0].rank;
  const rank = view.order?.rank ?? (view.doubt?.task ? byDoubt : () => 0);
  const ranks = new Map(posts.map((post) => [post, rank(view, post) ?? Number.MAX_VALUE]));
  posts.sort((a, b) => named.has(b) - named.has(a) || ranks.get(a) - ranks.get(b));
  return { posts, search };
}
