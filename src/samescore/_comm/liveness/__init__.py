"""How ranks notice that a peer is gone, and how processes end."""
