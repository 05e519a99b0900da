"""The routes that Lemonade adds to OpenAI's."""
