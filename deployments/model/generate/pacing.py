"""Decides how long a request's output gathers before the replica sends it.

Sending an event costs milliseconds of CPU across Ray's processes, so a replica sends several tokens
at a time, and sends less often the more streams it has.
"""

_SHORTEST_PAUSE_S = 0.05
_PAUSE_PER_STREAM_S = 0.025
_LONGEST_PAUSE_S = 0.2
# Nobody reads a reply that is not streamed until it ends. Its output is still sent this often, so
# that little is lost if the request is halted or moves to another replica.
_UNSTREAMED_PAUSE_S = 1.0


def next_send_time(now: float, streamed: bool, text_sent: bool, in_flight: int) -> float:
    """The time before which a request's next event should not be sent."""
    if streamed and not text_sent:
        return now  # A pause here would add to the time to first token.
    if streamed:
        pause = min(max(_PAUSE_PER_STREAM_S * in_flight, _SHORTEST_PAUSE_S), _LONGEST_PAUSE_S)
    elif text_sent:
        pause = _UNSTREAMED_PAUSE_S
    else:
        pause = _LONGEST_PAUSE_S
    # Rounding to a multiple of the pause makes all streams send together. Each of Ray's processes
    # then wakes once for all of them, and the kernels are interrupted once.
    return (round(now / pause) + 1) * pause
