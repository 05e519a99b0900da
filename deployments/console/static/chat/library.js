// All conversations of the key that is signed in. Every change is saved, and shown in other tabs.

import { tellProblem } from "../lib/outcomes.js";
import { Conversation } from "./conversation.js";
import * as store from "./store.js";
import { OtherTabs } from "./tabs.js";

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
  /** The conversations whose reply has grown since it was last saved. */
  #grown = new WeakSet();
  #otherTabs = new OtherTabs(
    () => this.#owner,
    (news) => this.#follow(news),
  );

  constructor() {
    super();
    setInterval(() => this.#saveReplies(), SAVE_REPLY_EVERY_MS);
    addEventListener("pagehide", () => this.#saveReplies());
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
    this.#otherTabs.tell({ id: conversation.id, order: "remove" });
    await this.#forget(conversation);
  }

  /** Stops its reply, whichever tab is receiving it. */
  stop(conversation) {
    conversation.stop();
    this.#otherTabs.tell({ id: conversation.id, order: "stop" });
  }

  save(conversation) {
    this.#write(conversation, conversation.summary, conversation.content);
  }

  /** For a change of the model, the settings or the draft's text. */
  saveSummary(conversation) {
    this.#write(conversation, conversation.summary, null);
  }

  /** The summaries are left out, because someone may be typing a draft in another tab. */
  #saveReplies() {
    for (const each of this.#byId.values()) {
      if (!each.isRunningHere) continue;
      // A reply may wait long for its first token. Other tabs must still hear that it is running.
      if (this.#grown.delete(each)) this.#write(each, null, each.content);
      else this.#otherTabs.tell({ id: each.id, isRunning: true });
    }
  }

  async #write(conversation, summary, content) {
    const { id, isRunningHere: isRunning } = conversation;
    if (!this.#byId.has(id)) return;
    const owned = summary && { ...summary, owner: this.#owner };
    await store.write(owned, content).catch(tellStoreFailure);
    if (!this.#byId.has(id)) return;
    this.#otherTabs.tell({ id, summary, hasNewContent: content !== null, isRunning });
  }

  #add(summary) {
    const conversation = new Conversation();
    Object.assign(conversation, summary);
    conversation.addEventListener("change", () => {
      this.save(conversation);
      this.#changed();
      if (conversation.problem && conversation !== this.current) {
        tellProblem(`One of your other chats has failed. ${conversation.problem}`);
      }
    });
    conversation.addEventListener("token", () => {
      this.#grown.add(conversation);
      if (conversation === this.current) this.dispatchEvent(new Event("token"));
    });
    this.#byId.set(conversation.id, conversation);
    return conversation;
  }

  async #readContent(conversation) {
    if (!this.#unread.has(conversation)) return;
    const content = await store.readContent(conversation.id).catch(tellStoreFailure);
    this.#unread.delete(conversation);
    if (!content) return;
    conversation.draftImages = content.draftImages;
    if (!conversation.isRunningHere) conversation.messages = content.messages;
  }

  async #forget(conversation) {
    this.#byId.delete(conversation.id);
    conversation.stop();
    await store.remove(conversation.id).catch(tellStoreFailure);
    if (conversation === this.current) await this.startNew();
    this.#changed();
  }

  /** Takes over what another tab has saved, so that this one does not write over it. */
  async #follow({ id, order, summary, hasNewContent, isRunning }) {
    const known = this.#byId.get(id);
    if (order === "stop") known?.stop();
    if (order === "remove" && known) await this.#forget(known);
    if (order || (!known && !summary)) return;

    const conversation = known ? Object.assign(known, summary) : this.#add(summary);
    if (hasNewContent || !known) this.#unread.add(conversation);
    if (conversation === this.current) await this.#readContent(conversation);
    if (hasNewContent || isRunning) {
      this.#otherTabs.setRunning(conversation, isRunning, () => this.#changed());
    }
    this.#changed();
  }

  #changed() {
    if (this.current) this.dispatchEvent(new Event("change"));
  }
}
