// What the tabs of one browser tell each other about their conversations.

// A tab that has said nothing of its running reply for this long has been closed.
const LONGEST_SILENCE_MS = 5000;

export class OtherTabs {
  #currentOwner;
  #channel = new BroadcastChannel("rayloom.conversations");
  #silenceTimers = new WeakMap();

  /**
   * `currentOwner()` gives the id of the API key that is signed in. `hear(news)` gets what another
   * tab with that key has told.
   */
  constructor(currentOwner, hear) {
    this.#currentOwner = currentOwner;
    this.#channel.onmessage = ({ data }) => {
      if (data.owner === currentOwner()) hear(data);
    };
  }

  /**
   * `news` has a conversation's `id`. It then has either an `order`, which is "stop" or "remove",
   * or what was saved: the `summary`, whether it `hasNewContent`, and whether it `isRunning` here.
   */
  tell(news) {
    this.#channel.postMessage({ ...news, owner: this.#currentOwner() });
  }

  /** Notes whether another tab is receiving the reply. `onSilence` is called if that tab closes. */
  setRunning(conversation, isRunning, onSilence) {
    conversation.isRunningElsewhere = isRunning;
    clearTimeout(this.#silenceTimers.get(conversation));
    if (!isRunning) return;
    const giveUp = () => {
      conversation.isRunningElsewhere = false;
      onSilence();
    };
    this.#silenceTimers.set(conversation, setTimeout(giveUp, LONGEST_SILENCE_MS));
  }
}
