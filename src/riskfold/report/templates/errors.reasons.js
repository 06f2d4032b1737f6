// Why a list is empty, or is not what the menus promise.
const MAX_NAMED_IDS = 20;
const number = (count) => count.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const errorTasks = (view) => (view.error.task ? [view.error.task] : tasksIn(view));

// A sentence for each task that the menus ask about, and that the chosen system does not predict.
function unpredictedTasks(view) {
  const first = view.system.system, second = view.versus.system;
  const ofErrors = view.error.value && (view.error.task || tasksIn(view) !== tasks) ? errorTasks(view) : [];
  const ofFirst = [...ofErrors, ...["predicted", "label", "pair", "order"].map((key) => view[key]?.task)];
  return [...ofFirst.map((task) => [first, task]), [second, view.pair.task]]
    .filter(([system, task]) => system && task && !answersOf(system, task))
    .map(([system, task]) => `${system.name} does not predict ${task.name}. Choose another system, or change the filters.`);
}

function unknownIds({ unknown }) {
  const more = unknown.length > MAX_NAMED_IDS ? ` and ${number(unknown.length - MAX_NAMED_IDS)} more` : "";
  const names = unknown.slice(0, MAX_NAMED_IDS).map((id) => `“${id}”`).join(", ");
  return `${counted(unknown.length, "id")} ${unknown.length === 1 ? "is" : "are"} not on this page: ${names}${more}.`;
}

function viewWarnings(view, search, posts) {
  const first = view.system.system, warnings = unpredictedTasks(view);
  if (view.pair.task && !view.versus.system) warnings.push("Choose a second system to compare with.");
  const ordered = view.order?.task && answersOf(first, view.order.task);
  if (ordered && !ordered.confidence) {
    warnings.push(`${first.name} gives no probabilities for ${view.order.task.name}, so the list is not sorted by confidence.`);
  }
  if (search.unknown.length) warnings.push(unknownIds(search));
  if (view.search && posts.length < search.found.length) {
    warnings.push(`The filters hide ${number(search.found.length - posts.length)} of the ${counted(search.found.length, listedUnit)} that the search found.`);
  }
  for (const task of tasks) {
    for (const source of systemsOf(view).map((system) => wordSource(system, task))) {
      if (task.words.get(source) === null) {
        warnings.push(`No words are shown for ${source}, because the models that made its stored predictions could not be restored.`);
      }
    }
  }
  return [...new Set(warnings)];
}

function whyEmpty(view, search) {
  if (!search.found.length) {
    return search.idCount ? `No ${listedUnit} has any of these ids.` : `No ${listedUnit} has this id or contains all these words.`;
  }
  const filters = filtersOf(view), name = ({ key, title }) => `“${title}: ${view[key].text}”`;
  const none = view.search ? `No ${listedUnit} that the search found` : `No ${listedUnit}`;
  const alone = (menu) => ({ ...Object.fromEntries(menus.map(({ key, options }) => [key, options[0]])),
    system: view.system, versus: view.versus, [menu.key]: view[menu.key] });
  const blocking = filters.find((menu) => !passing(alone(menu), [menu], search.found).length);
  if (blocking) return `${none} matches ${name(blocking)}.`;
  const hints = filters.flatMap((menu) => {
    const without = { ...view, [menu.key]: menu.options[0] }, { length } = passing(without, filtersOf(without), search.found);
    return length ? ` Without ${name(menu)}, the list has ${counted(length, listedUnit)}.` : [];
  });
  return `${none} matches all the filters together.${hints.join("") || " Clear some of them."}`;
}
