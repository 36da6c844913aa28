"""Where rows are published: DuckDB or BigQuery."""

from blocks.warehouse.base import Staged, Warehouse
from blocks.warehouse.block import DataWarehouse
from blocks.warehouse.ledger import LEDGER, Load, PartitionState
from blocks.warehouse.partitions import Partition
from blocks.warehouse.tables import INSTANT, Table

__all__ = ["INSTANT", "LEDGER", "DataWarehouse", "Load", "Partition", "PartitionState", "Staged", "Table", "Warehouse"]
