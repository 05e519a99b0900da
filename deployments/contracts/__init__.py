"""What crosses Ray between processes: requests, events, reports, and each actor's calls."""
