// Markdown to elements. marked only parses; no HTML is ever made from the text, so there is none to sanitize.

import { codeBlock, el } from "./dom.js";
import { Marked } from "./vendor/marked-18.4.2/marked.esm.js";

// Without these two rules, tags are ordinary text and the Markdown between them still counts.
const parser = new Marked({ gfm: true, tokenizer: { html() {}, tag() {} } });

const inside = (token) => (token.tokens ? token.tokens.flatMap(build) : token.text);
const wrapped = (tag) => (token) => el(tag, {}, inside(token));
const row = (tag, cells) => el("tr", {}, cells.map((cell) => el(tag, { className: cell.align ?? "" }, inside(cell))));

// An image becomes a link too: loading it would tell its host about the conversation.
function link(token) {
  if (!/^(https?:\/\/|mailto:)/i.test(token.href)) return token.raw;
  return el("a", { href: token.href, target: "_blank", rel: "noopener noreferrer" }, token.text ? inside(token) : token.href);
}

const BUILDERS = {
  space: () => [],
  text: inside,
  escape: (token) => token.text,
  paragraph: wrapped("p"),
  blockquote: wrapped("blockquote"),
  strong: wrapped("strong"),
  em: wrapped("em"),
  del: wrapped("del"),
  list_item: wrapped("li"),
  heading: (token) => el(`h${Math.min(token.depth + 2, 6)}`, {}, inside(token)),
  list: (token) => el(token.ordered ? "ol" : "ul", { start: token.ordered ? token.start : 1 }, token.items.map(build)),
  checkbox: (token) => (token.checked ? "☑ " : "☐ "),
  code: (token) => codeBlock(token.text, token.lang),
  codespan: (token) => el("code", {}, token.text),
  table: (token) => el("table", {}, row("th", token.header), token.rows.map((cells) => row("td", cells))),
  br: () => el("br"),
  hr: () => el("hr"),
  link,
  image: link,
};

function build(token) {
  return BUILDERS[token.type]?.(token) ?? token.raw;
}

/** Returns a function that shows a growing text in `container`. Finished blocks stay, and so does a selection. */
export function markdownView(container) {
  const shown = [];
  return (text) => {
    const blocks = parser.lexer(text).filter((token) => token.type !== "space");
    const firstChanged = shown.findIndex((raw, index) => raw !== blocks[index]?.raw);
    if (firstChanged >= 0) shown.length = firstChanged;
    while (container.children.length > shown.length) container.lastChild.remove();
    for (const block of blocks.slice(shown.length)) {
      shown.push(block.raw);
      container.append(el("div", {}, build(block)));
    }
  };
}
