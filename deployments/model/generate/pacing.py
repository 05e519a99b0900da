"""Decides how long a request's output gathers before the replica sends it.

Every chunk costs some CPU in the replica, the ingress, the proxy and the client. So a few streams
get each token as it is made, and the more streams a replica has, the more tokens a chunk holds.
"""

# This keeps a replica below 800 chunks a second, until its streams reach the longest pause.
_PAUSE_PER_STREAM_S = 0.00125
# Each pause is a multiple of the shorter ones, so streams stay in step when the pause changes.
_PAUSES_S = (0.005, 0.01, 0.02, 0.04, 0.08, 0.16)
# Nobody reads a reply that is not streamed until it ends. Its output is still sent this often, so
# that little is lost if the request is halted or moves to another replica.
_UNSTREAMED_PAUSE_S = 0.96


def next_send_time(now: float, streamed: bool, text_sent: bool, in_flight: int) -> float:
    """The time before which a request's next event should not be sent."""
    if streamed:
        wanted_s = _PAUSE_PER_STREAM_S * in_flight
        # A pause before the first text would add to the time to first token.
        if not text_sent or wanted_s < _PAUSES_S[0]:
            return now
        pause = next((each for each in _PAUSES_S if each >= wanted_s), _PAUSES_S[-1])
    elif text_sent:
        pause = _UNSTREAMED_PAUSE_S
    else:
        pause = _PAUSES_S[-1]
    # Rounding to a multiple of the pause makes all streams send together, in one yield.
    return (round(now / pause) + 1) * pause
