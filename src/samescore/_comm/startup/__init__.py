"""How ranks find each other and connect."""
