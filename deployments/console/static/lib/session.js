// Who is signed in, and the form that asks for a key.

import { auth, read, savedKey, saveKey } from "./api.js";
import { closeForms } from "./dialogs.js";
import { byId } from "./dom.js";
import { explain } from "./errors.js";

/** Fires "signin" once `caller` is known, and "signout" when the server refuses the key. */
export const session = new EventTarget();

const form = byId("sign-in-form");
const notice = byId("sign-in-error");
let current = null;
let lastId = null;

/** The key in use, as GET /v1/key describes it. Null while nobody is signed in. */
export const caller = () => current;

export async function identify() {
  const key = await read("v1/key");
  if (lastId && lastId !== key.id) {
    // The pages still hold what another key saw, and a reload forgets all of it.
    location.reload();
    return;
  }
  begin(key);
}

/** Goes on as the same person with a new secret: the server's first key, or a rotated one. */
export function continueWith(secret, key) {
  saveKey(secret);
  begin(key);
}

function begin(key) {
  current = key;
  lastId = key.id;
  form.reset();
  notice.textContent = "";
  byId("sign-out").hidden = !savedKey();
  session.dispatchEvent(new Event("signin"));
}

function askForKey(reason) {
  const wasSignedIn = current !== null;
  current = null;
  saveKey(null);
  closeForms();
  byId("sign-out").hidden = true;
  session.dispatchEvent(new Event("signout"));
  notice.textContent = reason;
  // Someone who is in the middle of a sentence should not go on with it in the key's field.
  if (wasSignedIn) document.querySelector("main").focus();
  else form.elements.key.select();
}

auth.addEventListener("refused", ({ detail: error }) => {
  const onlyAsks = error.code === "missing_api_key" && error.message.startsWith("Send an API key");
  if (!onlyAsks) askForKey(explain(error));
  // A poll that began without the refused key must not wipe out the reason.
  else if (byId("sign-in").hidden) askForKey("");
});

form.onsubmit = async (event) => {
  event.preventDefault();
  const key = form.elements.key.value.trim();
  if (!/^[ -~]+$/.test(key)) {
    askForKey("That holds a character that no key has. Copy it again.");
    return;
  }
  saveKey(key);
  try {
    await identify();
  } catch (error) {
    notice.textContent = explain(error);
  }
};

byId("sign-out").onclick = () => {
  saveKey(null);
  location.reload();
};
