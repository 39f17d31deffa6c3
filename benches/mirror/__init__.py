"""How fast a mirror catches up."""
