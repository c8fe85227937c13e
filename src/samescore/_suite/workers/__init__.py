"""Workers, their queue, and the coordinator that starts them."""
