"""What a user's model or scorer depends on, so that its saved batches are never stale."""
