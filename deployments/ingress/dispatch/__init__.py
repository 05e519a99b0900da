"""From a model's name to a replica's events: resolve, wait at the gate, route, fail over."""
