"""Messages in both directions, and the bulk that travels beside them."""
