"""The `rayloom` command. Its modules import Ray and other slow packages only inside the commands that use them."""
