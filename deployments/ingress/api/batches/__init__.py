"""OpenAI's Files and Batch APIs. ingress/batches/ runs the batches."""
