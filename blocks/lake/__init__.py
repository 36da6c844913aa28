"""Where files land: a local folder or a GCS bucket."""

from blocks.lake.base import Lake, MissingFile, file_name
from blocks.lake.block import DataLake
from blocks.lake.local import LocalLake

__all__ = ["DataLake", "Lake", "LocalLake", "MissingFile", "file_name"]
