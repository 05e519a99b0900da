"""How models write thinking and tool calls, and how to read them."""
