"""From a request to token ids: chat templates, history, images and length checks."""
