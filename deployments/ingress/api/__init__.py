"""Wire protocols. Each only translates a body to a GenerationRequest, and events to replies."""
