"""Two ingress replicas on PostgreSQL. All of these tests share one server."""
