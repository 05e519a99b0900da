"""Speech to text for one client and for eight: `scripts/drill speech [ROUNDS]`.

The two take turns, because a machine's speed drifts. Each sends its next clip as soon as it has
the text of the last.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from tests.drills.stage import stage
from tests.support import speech

CLIENTS = 8
BAR = 1.5
CLIP_SECONDS = (5, 10, 25)


def clips_of(seconds):
    """Different stretches of the long recording, so that windows do not end in step."""
    recording = speech.samples("long")
    starts = [20 * speech.RATE * index for index in range(CLIENTS)]
    return [speech.encode(recording[start:][: seconds * speech.RATE]) for start in starts]


def clips_a_second(server, clips, clients):
    def transcribe(clip):
        reply = server.http.post(speech.TRANSCRIPTIONS, files={"file": ("clip.wav", clip)})
        assert reply.raise_for_status().json()["text"]

    started = time.monotonic()
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(transcribe, clips))
    return len(clips) / (time.monotonic() - started)


def main(rounds=2):
    ratios = []
    with stage(model={"source": speech.WHISPER}) as server:
        clips_a_second(server, clips_of(2), CLIENTS)
        print(f"Seconds of audio a second, and their ratio, for 1 client and for {CLIENTS}:")
        for seconds in CLIP_SECONDS:
            clips = clips_of(seconds)
            alone = []
            together = []
            for _ in range(rounds):
                alone.append(seconds * clips_a_second(server, clips, 1))
                together.append(seconds * clips_a_second(server, 2 * clips, CLIENTS))
            ratios.append(median(together) / median(alone))
            figures = f"{median(alone):6.1f} {median(together):6.1f} {ratios[-1]:5.2f}"
            print(f"{seconds:2}-second clips: {figures}", flush=True)
    return 0 if min(ratios) >= BAR else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
