"""The pipelines, and the engine that they share."""
