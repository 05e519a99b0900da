"""Control, the one actor that knows the whole cluster: keys, usage, models and metrics."""
