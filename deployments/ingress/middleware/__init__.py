"""What every request passes before its route: the access check, the log and the metrics."""
