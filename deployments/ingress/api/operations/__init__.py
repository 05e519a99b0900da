"""Routes for health checks and monitoring."""
