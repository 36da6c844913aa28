"""Tell that a PostgreSQL table's rows are unchanged without reading them.

Every version of a row carries `xmin`, the transaction that wrote it. Any insert or update brings a transaction that an
earlier snapshot could not see, and any delete takes a row away, so a range's count and its sum over `xmin` cannot both
stay. Whatever else could change what a row reads as goes into the salt, or rules the probe out.
"""

from collections.abc import Sequence
from functools import lru_cache

import pyarrow as pa

from blocks.database.columns import Column, TableName
from blocks.database.reader import Reader
from blocks.database.snapshot import Snapshot
from blocks.errors import Fatal, LakewardError
from blocks.warehouse import Partition
from flows.database_tables.range_columns import RangeColumn

VERSION = Column("_lakeward_version", pa.int64(), pa.int64(), "int8")
VERSION_SQL = "hash_array_extended(ARRAY[xmin], tableoid::int8)"
FEWEST_ROWS = 10_000

# After a restore or a failover, the numbers of transactions are used again.
_CLUSTER = "SELECT system_identifier || ' ' || timeline_id FROM pg_control_system(), pg_control_checkpoint()"
_SALT = """
    WITH leaves AS (
        SELECT l.* FROM pg_class l WHERE relkind <> 'p' AND (
            l.oid = {table} OR l.oid IN (SELECT relid FROM pg_partition_tree({table})))
    ), columns AS (
        SELECT a.*, t.typtype = 'c' OR t.typname ~ '^(_?reg|_?aclitem)' OR t.typtype = 'd' OR e.typtype IN ('c', 'd')
            AS has_names
        FROM pg_attribute a JOIN pg_type d ON d.oid = atttypid
        JOIN pg_type t ON t.oid = CASE WHEN d.typtype = 'd' THEN d.typbasetype ELSE d.oid END
        LEFT JOIN pg_type e ON e.oid = t.typelem
        WHERE attrelid = {table} AND attnum > 0 AND NOT attisdropped
    )
    SELECT concat_ws(' ', c.oid, ({cluster}),
        (SELECT string_agg(concat_ws(',', attnum, attname, atttypid, atttypmod), ';' ORDER BY attnum) FROM columns),
        (SELECT string_agg(pg_get_expr(adbin, adrelid), ';' ORDER BY adnum) FROM pg_attrdef JOIN columns
            ON adrelid = attrelid AND adnum = attnum AND attgenerated = 'v'),
        (SELECT string_agg(e.oid || enumlabel, ';' ORDER BY e.oid) FROM pg_enum e JOIN pg_type t ON t.oid = enumtypid
            WHERE EXISTS (SELECT FROM columns JOIN pg_type d ON d.oid = atttypid
                WHERE ARRAY[d.oid, d.typbasetype, d.typelem] && ARRAY[t.oid, t.typarray])))
    FROM pg_class c
    WHERE c.oid = {table} AND NOT c.relrowsecurity AND has_table_privilege(c.oid, 'SELECT')
        AND NOT EXISTS (SELECT FROM columns WHERE has_names)
        AND (SELECT sum(pg_relation_size(l.oid)) > 0 AND bool_and(
            l.relkind IN ('r', 'm') AND NOT l.relhassubclass AND l.relam = (SELECT oid FROM pg_am WHERE amname = 'heap')
        ) FROM leaves l)
"""


@lru_cache(maxsize=1)
def tables_worth_probing(reader: Reader) -> set[str]:
    """Those not known to be small, by their bare names. Reading a small table is quicker than probing it."""
    if reader.dialect != "postgres":
        return set()
    try:
        # Other databases speak PostgreSQL's protocol without keeping rows its way, and fail on this.
        reader.query(f"SELECT {VERSION_SQL}, ({_CLUSTER}), pg_partition_root(oid) FROM pg_am")
    except LakewardError as error:
        if isinstance(error, Fatal):
            raise
        return set()
    is_large = f"relkind = 'p' OR relkind IN ('r', 'm') AND reltuples NOT BETWEEN 1 AND {FEWEST_ROWS - 1}"
    return {name for (name,) in reader.query(f"SELECT relname FROM pg_class WHERE {is_large}").rows}


def salt_of(reader: Reader, snapshot: Snapshot, table: TableName) -> str | None:
    """None if the probe could miss a change to the table."""
    oid = f"{reader.constant(reader.quote_table(table))}::regclass"
    rows = snapshot.query(_SALT.format(table=oid, cluster=_CLUSTER)).rows
    return rows[0][0] if rows else None


def probe(
    snapshot: Snapshot, table: str, column: RangeColumn | None, ranges: Sequence[Partition]
) -> list[tuple[int, int]]:
    """Each range's count and sum, from one scan."""
    place, condition, edges = "0", None, []
    if column:
        edges = sorted({column.value(edge) for each in ranges for edge in (each.start, each.end)} - {None})
        place = column.reader.place_among(column.column, edges)
        condition = column.within(list(ranges))
    where = f"WHERE {condition}" if condition else ""
    # The empty second branch hides the column's statistics. With them, the planner expects a group for each row,
    # and does not share the scan among its workers. Nor does it if the branches' types differ.
    nothing = f"SELECT 0::int4, 0::int8 FROM {table} WHERE false"
    rows = f"SELECT {place}::int4, {VERSION_SQL} FROM {table} {where} UNION ALL {nothing}"
    sums = f"SELECT place, count(*), sum(version) FROM ({rows}) versions (place, version) GROUP BY 1"
    found = {place: (count, int(digest)) for place, count, digest in snapshot.query(sums).rows}
    places = {edge: place for place, edge in enumerate(edges, 1)}

    def sums_of(each: Partition) -> tuple[int, int]:
        if not column or each == Partition.undated():
            return found.get(None if column else 0, (0, 0))
        start, end = column.value(each.start), column.value(each.end)
        return (0, 0) if start is not None and start == end else found.get(places.get(start, 0), (0, 0))

    return list(map(sums_of, ranges))
