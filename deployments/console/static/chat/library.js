// All conversations of the key that is signed in. Every change is saved, and shown in other tabs.

import { tellProblem } from "../lib/outcomes.js";
import { Conversation } from "./conversation.js";
import * as store from "./store.js";

const OPEN_ID = "rayloom.conversation";
const SAVE_REPLY_EVERY_MS = 1000;

function tellStoreFailure() {
  tellProblem(
    "The browser cannot store your chats, so a reload would lose them. Delete some chats, or " +
      "let this site store data.",
  );
}

/** Fires "change" when the list or the open conversation changes, and "token" as a reply grows. */
export class Library extends EventTarget {
  current = null;
  #owner = null;
  #byId = new Map();
  /** The conversations whose messages are still only in the store. */
  #unread = new WeakSet();
  #otherTabs = new BroadcastChannel("rayloom.conversations");

  constructor() {
    super();
    this.#otherTabs.onmessage = ({ data }) => data.owner === this.#owner && this.#follow(data);
    addEventListener("pagehide", () => {
      for (const each of this.all) if (each.isRunning) this.save(each);
    });
  }

  /** The latest first. */
  get all() {
    return [...this.#byId.values()].sort((a, b) => b.updatedAt - a.updatedAt);
  }

  /** `owner` is the id of an API key. */
  async load(owner) {
    this.#owner = owner;
    const summaries = await store.readSummaries(owner).catch(tellStoreFailure);
    for (const summary of summaries ?? []) this.#unread.add(this.#add(summary));
    const last = this.#byId.get(sessionStorage.getItem(OPEN_ID)) ?? this.all[0];
    await this.open(last ?? this.#add({}));
  }

  /** Whoever creates a server's first key keeps the conversations that they had without one. */
  handOver(owner) {
    if (owner === this.#owner) return;
    this.#owner = owner;
    for (const conversation of this.all) this.saveSummary(conversation);
  }

  async open(conversation) {
    await this.#readContent(conversation);
    this.current = conversation;
    sessionStorage.setItem(OPEN_ID, conversation.id);
    this.#changed();
  }

  /** Opens a conversation with the model and the settings of the open one. */
  async startNew(messages = []) {
    const { model, settings } = this.current;
    for (const each of this.all) if (!each.title) await this.#readContent(each);
    const conversation = this.all.find((each) => each.isBlank) ?? this.#add({});
    Object.assign(conversation, { model, settings, messages, problem: "", updatedAt: Date.now() });
    this.save(conversation);
    await this.open(conversation);
    return conversation;
  }

  async remove(conversation) {
    await this.#forget(conversation);
    await store.remove(conversation.id).catch(tellStoreFailure);
    this.#otherTabs.postMessage({ owner: this.#owner, removedId: conversation.id });
  }

  save(conversation) {
    this.#write(conversation, conversation.content);
  }

  /** For a change of the model, the settings or the draft's text. */
  saveSummary(conversation) {
    this.#write(conversation, null);
  }

  async #write(conversation, content) {
    if (!this.#byId.has(conversation.id)) return;
    const owner = this.#owner;
    const summary = conversation.summary;
    await store.write({ ...summary, owner }, content).catch(tellStoreFailure);
    this.#otherTabs.postMessage({ owner, summary, hasNewContent: content !== null });
  }

  #add(summary) {
    const conversation = new Conversation();
    Object.assign(conversation, summary);
    let savedAt = 0;
    conversation.addEventListener("change", () => {
      this.save(conversation);
      this.#changed();
    });
    conversation.addEventListener("token", () => {
      if (conversation === this.current) this.dispatchEvent(new Event("token"));
      if (Date.now() - savedAt < SAVE_REPLY_EVERY_MS) return;
      savedAt = Date.now();
      this.save(conversation);
    });
    this.#byId.set(conversation.id, conversation);
    return conversation;
  }

  async #readContent(conversation) {
    if (!this.#unread.has(conversation)) return;
    const content = await store.readContent(conversation.id).catch(tellStoreFailure);
    this.#unread.delete(conversation);
    if (!conversation.isRunning) Object.assign(conversation, content);
  }

  async #forget(conversation) {
    this.#byId.delete(conversation.id);
    conversation.stop();
    if (conversation === this.current) await this.startNew();
    this.#changed();
  }

  /** Takes over what another tab has saved, so that this one does not write over it. */
  async #follow({ summary, hasNewContent, removedId }) {
    const known = this.#byId.get(removedId ?? summary.id);
    if (known?.isRunning) return;
    if (removedId) {
      if (known) await this.#forget(known);
      return;
    }
    const conversation = known ? Object.assign(known, summary) : this.#add(summary);
    if (hasNewContent || !known) this.#unread.add(conversation);
    if (conversation === this.current) await this.#readContent(conversation);
    this.#changed();
  }

  #changed() {
    if (this.current) this.dispatchEvent(new Event("change"));
  }
}
