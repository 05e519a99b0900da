// The box in which a message is written, with its images and buttons.

import { byId, el, redraw, setText, singleClick } from "../lib/dom.js";
import { button } from "../lib/widgets.js";
import { readImage } from "./attachments.js";

// There, Enter is the only way to start a line, and the focus brings up a keyboard over the reply.
export const byTouch = matchMedia("(pointer: coarse)").matches;

const input = byId("chat-input");
const filePicker = byId("chat-file");
const attachButton = byId("chat-attach");
const sendButton = byId("chat-send");
const stopButton = byId("chat-stop");

export function focusMessageBox() {
  if (!byTouch) input.focus();
}

export class Composer {
  #library;
  #onDraft;
  #refusesImages = false;

  /** `onDraft` is called whenever the draft changes. */
  constructor(library, onDraft) {
    this.#library = library;
    this.#onDraft = onDraft;
    input.oninput = () => this.#takeText();
    input.onkeydown = (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing || byTouch) return;
      event.preventDefault();
      this.#send();
    };
    input.onpaste = ({ clipboardData }) => {
      if (!clipboardData.types.includes("text/plain")) this.#attach([...clipboardData.files]);
    };
    // Send and Stop each keep their own place, so a double click cannot hit both.
    sendButton.onclick = singleClick(() => this.#send());
    stopButton.onclick = singleClick(() => this.#stop());
    // A click anywhere in the box leaves the focus with the text.
    byId("chat-form").onmousedown = (event) => {
      if (event.target === input) return;
      event.preventDefault();
      focusMessageBox();
    };
    addEventListener("keydown", ({ key }) => {
      const isChatInFront = !byId("page-chat").hidden && !document.querySelector("dialog");
      if (key === "Escape" && isChatInFront && library.current?.isRunning) this.#stop();
    });
    attachButton.onclick = singleClick(() => filePicker.click());
    filePicker.onchange = () => {
      this.#attach([...filePicker.files]);
      filePicker.value = "";
    };
  }

  /** `takesImages` is null for a model that has never been loaded. */
  show(takesImages) {
    this.#refusesImages = takesImages === false;
    const conversation = this.#library.current;
    if (input.value !== conversation.draftText) input.value = conversation.draftText;
    const stopHadFocus = document.activeElement === stopButton;
    stopButton.hidden = !conversation.isRunning;
    if (stopHadFocus && stopButton.hidden) focusMessageBox();
    sendButton.ariaDisabled = String(conversation.isRunning || !conversation.model);
    attachButton.hidden = !takesImages;
    redraw(
      byId("chat-images"),
      conversation.draftImages.map((url, at) => this.#thumbnail(url, at)),
    );
    setText(byId("chat-error"), conversation.problem);
  }

  #takeText() {
    const conversation = this.#library.current;
    if (!conversation) return;
    conversation.draftText = input.value;
    this.#library.saveSummary(conversation);
    this.#onDraft();
  }

  #send() {
    const conversation = this.#library.current;
    if (conversation?.draft && conversation.model && !conversation.isRunning) {
      conversation.sendDraft();
    }
    focusMessageBox();
  }

  #stop() {
    this.#library.stop(this.#library.current);
    focusMessageBox();
  }

  #thumbnail(src, at) {
    const remove = () => {
      const conversation = this.#library.current;
      this.#setImages(conversation, conversation.draftImages.toSpliced(at, 1));
      focusMessageBox();
    };
    const properties = { ariaLabel: `Remove image ${at + 1}`, title: "Remove" };
    return button(el("img", { src, alt: "" }), remove, properties);
  }

  async #attach(files) {
    const conversation = this.#library.current;
    for (const file of files) {
      if (this.#refusesImages) {
        conversation.problem = "This model takes no images. Choose one that does.";
        break;
      }
      try {
        const url = await readImage(file);
        conversation.problem = "";
        this.#setImages(conversation, [...conversation.draftImages, url]);
      } catch {
        conversation.problem = `${file.name} cannot be read as an image. Choose a PNG or a JPEG.`;
      }
    }
    this.#onDraft();
    focusMessageBox();
  }

  #setImages(conversation, urls) {
    conversation.draftImages = urls;
    this.#library.save(conversation);
    this.#onDraft();
  }
}
