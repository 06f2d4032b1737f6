// The search: words and phrases, or a list of ids.

// A saved id can begin with an apostrophe, which keeps a spreadsheet from running it. A real id wins over that.
const postOfId = new Map([data.savedIds, ids].flatMap((names) =>
  allPosts.flatMap((listed) => postsOf(listed).map((post) => [names[post], listed]))));
const searchedCells = [texts, ids, ...columns.filter((column) => !column.hasMenu).map((column) => column.values)];
// From the coarsest: lines, the cells of a line, and words. The last two keep what is in quotes together.
const ID_SEPARATIONS = [/[^\r\n]+/g, /(?:"[^"]*"|[^,;\t"])+/g, /(?:"[^"]*"|[^\s"])+/g];
const ID_HEADER = /^(row[_ ]?)?id$/i;

const searchTerms = (search) => [...search.matchAll(/["“”]([^"“”]+)["“”]|[^\s"“”]+/g)]
  .map(([word, phrase]) => (phrase ?? word).trim()).filter(Boolean);

// A term as a pattern, whatever the post's case, spaces, apostrophes and way of storing accents.
function pattern(term) {
  const source = (form) => term.normalize(form).replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&")
    .replace(/['’‘]/g, "['’‘]").replace(/\s+/g, "\\s+");
  return new RegExp([...new Set(["NFC", "NFD"].map(source))].join("|"), "giu");
}

const isId = (text) => postOfId.has(text);
const unquoted = (text) => (/^"(?:[^"]|"")*"$/.test(text) ? text.slice(1, -1).replaceAll('""', '"') : text);

// An id can hold spaces and commas. So a line or a cell is cut further only if that reveals a known id.
function possibleIds(text, level = 0) {
  const whole = text.trim(), entry = isId(whole) ? whole : unquoted(whole);
  if (!entry) return [];
  if (isId(entry) || level === ID_SEPARATIONS.length) return [entry];
  const parts = (whole.match(ID_SEPARATIONS[level]) ?? []).flatMap((part) => possibleIds(part, level + 1));
  return level === 0 || parts.some(isId) ? parts : [entry];
}

function searchAnew(text) {
  const entries = possibleIds(text), hasHeader = entries.length > 1 && !isId(entries[0]) && ID_HEADER.test(entries[0]);
  const wanted = [...new Set(entries.slice(hasHeader ? 1 : 0))], unknown = wanted.filter((id) => !isId(id));
  const named = new Set(wanted.filter(isId).map((id) => postOfId.get(id)));
  const asIds = { found: allPosts.filter((post) => named.has(post)), named, unknown, idCount: wanted.length, patterns: [] };
  const isColumn = /^\S+(\n+\S+)+$/.test(text.trim()), isMostlyIds = wanted.length > 1 && unknown.length < wanted.length / 2;
  if (hasHeader || isColumn || isMostlyIds) return asIds;

  // Where ids are numbers, "7 days" is still a search for words, and "7" is both.
  const patterns = searchTerms(text).map(pattern), alone = unknown.length ? new Set() : named;
  const found = allPosts.filter((post) => alone.has(post)
    || patterns.every((term) => searchedCells.some((cells) => postsOf(post).some((part) => cells[part].search(term) >= 0))));
  const isList = /[,;\t\n]/.test(text.trim()) && unknown.length > 0 && unknown.length <= named.size;
  return isList || (named.size && !found.length) ? asIds : { found, named: alone, unknown: [], idCount: 0, patterns };
}

// Gives the posts `found`, those `named` by id, the `unknown` ids, and the `patterns` to highlight.
let lastSearch;
function runSearch(text) {
  if (lastSearch?.text !== text) lastSearch = { text, ...searchAnew(text) };
  return lastSearch;
}
