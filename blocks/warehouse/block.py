"""The `warehouse` Block."""

from pathlib import Path
from typing import ClassVar

from pydantic.v1 import Field

from blocks.configured import Configured
from blocks.warehouse.base import Warehouse
from blocks.warehouse.embedded import EmbeddedWarehouse


class DataWarehouse(Configured):
    """Where Lakeward publishes tables and keeps its ledger."""

    _block_type_name = "Lakeward Warehouse"
    _block_type_slug = "lakeward-warehouse"
    default_name: ClassVar[str] = "warehouse"

    path: str = Field("data/warehouse.duckdb", description="A DuckDB file. Workers need an absolute path.")
    wait_seconds: float = Field(60, ge=0, description="How long to wait while another program has the file open.")

    def open(self) -> Warehouse:
        return EmbeddedWarehouse(Path(self.path), self.wait_seconds)
