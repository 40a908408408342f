"""Search spaces, and the files that describe them."""
