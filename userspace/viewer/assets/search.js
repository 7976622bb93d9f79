// What a search finds, in the viewer and in the SVG flame graph.
//
// A query is tried as text and as a regular expression. Many names are also valid expressions, with
// another meaning: "[lost]" is any of four letters, and "operator||" is anything at all. So the
// parts of a query that are far more likely to be a name's are text in the expression too.

/** C++ operators, and an empty pair of brackets. */
const NAME_SYMBOLS = /operator(?:\|\|(?=\|)|\|[|=]?(?![\w[(])|\+\+|[*+^]=?)|\(\)|\[\]/g;
/** An escaped character, or a pair of square brackets with plain text in it. */
const BRACKETED_TEXT = /\\.|\[[^[\]\\^]+\]/g;

/** @param {string} text */
const escapePattern = (text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");

/**
 * Whether square brackets belong to a name, as in "[lost]", "f [clone .cold]" and "Sort[...]".
 * @param {string} brackets With what they hold.
 * @param {string} before
 * @param {string} after
 */
function isBracketedName(brackets, before, after) {
  const listed = brackets.slice(1, -1).replace(/\d-\d|[a-z]-[a-z]|[A-Z]-[A-Z]/g, "");
  const standsAlone = /(?:^|[|^( +-])$/.test(before) && /^\)?(?:$|[|$])/.test(after);
  return (standsAlone && listed.length > 1) || new Set(listed).size < listed.length;
}

/**
 * Null where the query is no valid expression.
 * @param {string} query
 * @param {string} flags
 */
function queryExpression(query, flags) {
  const source = query
    .replace(BRACKETED_TEXT, (found, at) =>
      found[0] === "[" && isBracketedName(found, query.slice(0, at), query.slice(at + found.length))
        ? escapePattern(found)
        : found,
    )
    .replace(NAME_SYMBOLS, (found, at, whole) =>
      whole[at - 1] === "\\" ? found : escapePattern(found),
    );
  try {
    return new RegExp(source, `${flags}g`);
  } catch {
    return null;
  }
}

/**
 * Case counts once the query has a capital. A query that is one of `names` is text alone.
 * @param {string} query
 * @param {string[]} names
 * @returns {(name: string) => boolean}
 */
export function nameMatcher(query, names) {
  const flags = query === query.toLowerCase() ? "i" : "";
  const text = new RegExp(escapePattern(query), flags);
  const expression = names.includes(query) ? null : queryExpression(query, flags);
  // A match of no characters does not count, or "parse|" would find every name.
  return (name) => text.test(name) || Boolean(expression && name.match(expression)?.some(Boolean));
}
