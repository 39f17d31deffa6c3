"""Three nodes on this machine, measured against their targets. `benches/run cluster` is the way in."""
