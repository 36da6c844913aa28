"""The `data-lake` Block."""

from pathlib import Path
from typing import ClassVar

from pydantic.v1 import Field

from blocks.configured import Configured
from blocks.lake.base import Lake
from blocks.lake.local import LocalLake


class DataLake(Configured):
    """Where Lakeward keeps raw replies, Parquet files and exports."""

    _block_type_name = "Lakeward Data Lake"
    _block_type_slug = "lakeward-data-lake"
    default_name: ClassVar[str] = "data-lake"

    path: str = Field("data/lake", description="A local folder. Workers need an absolute path.")

    def open(self) -> Lake:
        return LocalLake(Path(self.path))
