// Steps through a list that the server gives a page at a time, newest first.

import { read, withQuery } from "./api.js";
import { el } from "./dom.js";
import { refreshNow } from "./polling.js";
import { button } from "./widgets.js";

export class Pager {
  #path;
  #limit;
  #filters = "";
  /** The last id of each page before the one in view. */
  #cursors = [];
  #nextCursor = null;

  constructor(path, limit) {
    this.#path = path;
    this.#limit = limit;
  }

  /** The records of the page in view. Other filters start from the newest again. */
  async read(filters) {
    if (JSON.stringify(filters) !== this.#filters) this.#cursors = [];
    this.#filters = JSON.stringify(filters);
    const query = { ...filters, limit: this.#limit, after: this.#cursors.at(-1) };
    const page = await read(withQuery(this.#path, query));
    this.#nextCursor = page.has_more ? page.last_id : null;
    return page.data;
  }

  buttons() {
    const stepTo = (text, cursors) => {
      const step = () => {
        this.#cursors = cursors;
        refreshNow();
      };
      return button(text, step, { "data-key": text });
    };
    const newer = this.#cursors.length > 0 && stepTo("Newer", this.#cursors.slice(0, -1));
    const older = this.#nextCursor && stepTo("Older", [...this.#cursors, this.#nextCursor]);
    return (newer || older) && el("div.buttons", {}, newer, older);
  }
}
