"""Control: what the cluster knows as a whole, kept off the path of a request."""
