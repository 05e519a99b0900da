"""From generated tokens to a reply: stop strings, reasoning, tool calls and grammars."""
