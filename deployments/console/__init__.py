"""The web console: static files, which call the public API from the browser."""
