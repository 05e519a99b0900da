"""HTTP plumbing: bodies, server-sent events, errors, addresses and image fetching."""
