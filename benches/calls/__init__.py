"""What a call to a pipeline adds to a call to its model."""
