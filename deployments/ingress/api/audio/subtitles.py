"""Writes segments as SubRip (srt) or WebVTT subtitles."""

import html

from deployments.contracts.speech import Segment


def srt(segments: list[Segment]) -> str:
    cues = []
    for number, segment in enumerate(segments, start=1):
        # SubRip has no escapes, and an arrow would make the line look like a cue's times.
        text = _one_line(segment).replace("-->", "->")
        cues.append(f"{number}\n{_times(segment, ',')}\n{text}\n\n")
    return "".join(cues)


def vtt(segments: list[Segment]) -> str:
    cues = ["WEBVTT\n\n"]
    for segment in segments:
        text = html.escape(_one_line(segment), quote=False)
        cues.append(f"{_times(segment, '.')}\n{text}\n\n")
    return "".join(cues)


def _one_line(segment: Segment) -> str:
    """A blank line would end the cue."""
    return " ".join(segment.text.split())


def _times(segment: Segment, decimal_mark: str) -> str:
    return f"{_time(segment.start_s, decimal_mark)} --> {_time(segment.end_s, decimal_mark)}"


def _time(time_s: float, decimal_mark: str) -> str:
    seconds, milliseconds = divmod(round(time_s * 1000), 1000)
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours:02}:{minutes:02}:{seconds:02}{decimal_mark}{milliseconds:03}"
