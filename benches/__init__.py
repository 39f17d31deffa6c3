"""Fatwood measured beside its peers. `benches/run` is the way in."""
