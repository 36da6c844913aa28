"""Source databases: the Block, and a reader for each kind that returns exact Arrow batches."""

from blocks.database.block import Database

__all__ = ["Database"]
