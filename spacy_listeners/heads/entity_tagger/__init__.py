"""Named entities with scores, from a tag for each token."""
