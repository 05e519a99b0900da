"""The migrations, with one file for each version of the schema."""
