"use strict";
const PAGE = 100, ALL = "all posts", ANY = "any error";
const byId = (id) => document.getElementById(id);
const { posts, systems } = JSON.parse(byId("data").textContent);
let waiting = [];

// Strings become text nodes, so that a post is never read as markup.
function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

function highlighted(text, gold, predicted) {
  // Offsets count Unicode characters; a string's own indices count an emoji twice.
  const characters = Array.from(text);
  const cuts = [...new Set([0, characters.length, ...gold.flat(), ...predicted.flat()])].sort((a, b) => a - b);
  return cuts.slice(1).map((end, index) => {
    const start = cuts[index], piece = characters.slice(start, end).join("");
    const classes = Object.entries({ gold, predicted })
      .filter(([, spans]) => spans.some(([from, to]) => from <= start && end <= to))
      .map(([name]) => name);
    return classes.length ? element("mark", classes.join(" "), piece) : piece;
  });
}

function article({ post, answer }) {
  const row = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  const rows = answer.tasks.map(([task, said]) => row("td", [task, post.gold[task], said]));
  return element("article", "",
    element("div", "", element("strong", "", post.id), ...answer.errors.map((kind) => element("span", "error", kind))),
    element("p", "post", ...highlighted(post.text, post.spans, answer.spans)),
    element("table", "", row("th", ["task", "gold", "predicted"]), ...rows));
}

function showMore() {
  byId("posts").append(...waiting.splice(0, PAGE).map(article));
  byId("more").hidden = !waiting.length;
}

const answers = () => systems[byId("system").selectedIndex].answers;

function filter() {
  const kind = byId("kind").value;
  waiting = answers().map((answer, index) => ({ post: posts[index], answer }))
    .filter(({ answer }) => kind === ALL || (kind === ANY ? answer.errors.length : answer.errors.includes(kind)));
  byId("count").textContent = `${waiting.length} of ${posts.length} posts`;
  byId("posts").replaceChildren();
  showMore();
}

function chooseSystem() {
  const kinds = [ALL, ANY, ...[...new Set(answers().flatMap((answer) => answer.errors))].sort()];
  const chosen = byId("kind").value;
  byId("kind").replaceChildren(...kinds.map((kind) => new Option(kind, kind, false, kind === chosen)));
  filter();
}

byId("system").append(...systems.map(({ name }) => new Option(name)));
byId("system").addEventListener("change", chooseSystem);
byId("kind").addEventListener("change", filter);
byId("more").addEventListener("click", showMore);
chooseSystem();
