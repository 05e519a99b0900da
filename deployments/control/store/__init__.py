"""The database, SQLite or PostgreSQL, which holds what must outlive the Ray cluster."""
