// Markdown to elements. marked only parses. No HTML is made from the text, so there is none to
// sanitize.

import { el } from "../lib/dom.js";
import { codeBlock } from "../lib/widgets.js";
import { Marked } from "../vendor/marked-18.4.2/marked.esm.js";

// Scripts that are written without spaces are left out, as their emphasis starts inside a line.
const OPERAND = String.raw`\p{N}\p{sc=Latin}\p{sc=Greek}\p{sc=Cyrillic}`;
const ENDS_IN_OPERAND = new RegExp(String.raw`[${OPERAND})\]%°]['′]?$`, "u");
const STARTS_WITH_TIMES = new RegExp(String.raw`^\*{1,2}(?=[${OPERAND}(\-√])`, "u");

// Markdown would show 2*3*4 as 234 with the 3 in italics, and __init__ as a bold "init".
const literal = {
  name: "literal",
  level: "inline",
  tokenizer(text, earlierTokens) {
    const followsOperand = ENDS_IN_OPERAND.test(earlierTokens.at(-1)?.raw.slice(-3) ?? "");
    const operator = followsOperand && STARTS_WITH_TIMES.exec(text);
    const found = operator || /^__[a-z][a-z0-9_]*__/.exec(text);
    return found ? { type: "literal", raw: found[0] } : undefined;
  },
};

// A rule that returns nothing is off, and one that returns false is marked's own.
const tokenizer = {
  html() {}, // so tags are ordinary text, and the Markdown between them still counts
  tag() {},
  del: (text) => (text.startsWith("~~") ? false : undefined), // one tilde means "about"
};
const parser = new Marked({ gfm: true, tokenizer, extensions: [literal] });

// marked leaves named references to the browser's HTML parser, which is not used here. Rarer ones
// show as written.
const NAMED = new Map(
  Object.entries({
    amp: "&",
    lt: "<",
    gt: ">",
    quot: '"',
    apos: "'",
    nbsp: "\u00a0",
    ndash: "–",
    mdash: "—",
    hellip: "…",
    copy: "©",
    reg: "®",
    deg: "°",
    times: "×",
    plusmn: "±",
    le: "≤",
    ge: "≥",
    ne: "≠",
    larr: "←",
    rarr: "→",
  }),
);
const decoded = (text) =>
  text.replace(/&(\w+);/g, (reference, name) => NAMED.get(name) ?? reference);

const inside = (token) => (token.tokens ? token.tokens.flatMap(build) : decoded(token.text));
const wrapped = (tag) => (token) => el(tag, {}, inside(token));
const row = (tag, cells) =>
  el(
    "tr",
    {},
    cells.map((cell) => el(tag, { className: cell.align ?? "" }, inside(cell))),
  );

// An image becomes a link too: loading it would tell its host about the conversation.
function link(token) {
  if (!/^(https?:\/\/|mailto:)/i.test(token.href)) return token.raw;
  const href = token.autolink ? token.href : decoded(token.href);
  let label = token.text || href;
  if (token.text && !token.autolink) label = inside(token);
  return el("a", { href, target: "_blank", rel: "noopener noreferrer" }, label);
}

const BUILDERS = {
  space: () => [],
  text: inside,
  def: () => [],
  escape: (token) => ("()[]".includes(token.text) ? token.raw : token.text), // those are LaTeX's
  paragraph: wrapped("p"),
  blockquote: wrapped("blockquote"),
  strong: wrapped("strong"),
  em: wrapped("em"),
  del: wrapped("del"),
  list_item: wrapped("li"),
  heading: (token) => el(`h${Math.min(token.depth + 2, 6)}`, {}, inside(token)),
  list: (token) =>
    el(
      token.ordered ? "ol" : "ul",
      { start: token.ordered ? token.start : 1 },
      token.items.map(build),
    ),
  checkbox: (token) => (token.checked ? "☑ " : "☐ "),
  code: (token) => codeBlock(token.text, token.lang),
  codespan: (token) => el("code", { dir: "ltr" }, token.text),
  table: (token) =>
    el(
      "table",
      {},
      row("th", token.header),
      token.rows.map((cells) => row("td", cells)),
    ),
  br: () => el("br"),
  hr: () => el("hr"),
  link,
  image: link,
};

function build(token) {
  return BUILDERS[token.type]?.(token) ?? token.raw;
}

/**
 * Returns a function that shows a growing text in `container`. Finished blocks stay, and so does a
 * selection in them.
 */
export function markdownView(container) {
  const shown = [];
  let links = "{}";
  return (text) => {
    const tokens = parser.lexer(text);
    const blocks = tokens.filter((token) => token.type !== "space");
    // A link's definition changes the earlier blocks that refer to it.
    if (links !== JSON.stringify(tokens.links)) shown.length = 0;
    links = JSON.stringify(tokens.links);
    const firstChanged = shown.findIndex((raw, index) => raw !== blocks[index]?.raw);
    if (firstChanged >= 0) shown.length = firstChanged;
    while (container.children.length > shown.length) container.lastChild.remove();
    for (const block of blocks.slice(shown.length)) {
      shown.push(block.raw);
      container.append(el("div", { dir: "auto" }, build(block)));
    }
  };
}
