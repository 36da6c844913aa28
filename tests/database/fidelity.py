"""For each database, a column type, a value written in SQL, and what must arrive."""

from datetime import UTC, date, datetime, time
from decimal import Decimal

DIGITS_38_9 = "12345678901234567890123456789.123456789"
DIGITS_38_18 = "-12345678901234567890.123456789012345678"
AWKWARD_TEXT = '\ufeff"a",\\N\r\n\tñ😀 %s {x} '
UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
MOMENT = datetime(2026, 3, 29, 1, 30, 0, 123456)

EXACT = {
    "postgresql": [
        ("numeric(38,9)", DIGITS_38_9, Decimal(DIGITS_38_9)),
        ("numeric(38,18)", DIGITS_38_18, Decimal(DIGITS_38_18)),
        ("numeric(38,38)", "0." + "9" * 38, Decimal("0." + "9" * 38)),
        ("numeric(38,0)", "-" + "9" * 38, Decimal("-" + "9" * 38)),
        ("numeric(5,-2)", "1234500", Decimal(1234500)),
        ("numeric(2,5)", "0.00012", Decimal("0.00012")),
        ("numeric(50,2)", "1" * 48 + ".10", "1" * 48 + ".10"),
        ("numeric", "0.123456789012345678", "0.123456789012345678"),
        ("numeric", "'NaN'", "NaN"),
        ("money", "'1234.56'", Decimal("1234.56")),
        ("timestamptz", "'2026-03-29 03:30:00.123456+02'", MOMENT.replace(tzinfo=UTC)),
        ("timestamp", f"'{MOMENT}'", MOMENT),
        ("timestamp", "'9999-12-31 23:59:59.999999'", datetime.max),
        ("date", "'0001-01-01'", date.min),
        ("time", "'23:59:59.999999'", time.max),
        ("timetz", "'10:00+02'", "10:00:00+02"),
        ("interval", "'1 month 2 days 00:00:00.000003'", "1 mon 2 days 00:00:00.000003"),
        ("uuid", f"'{UUID}'", UUID),
        ("jsonb", """'{"n": 12345678901234567890}'""", '{"n": 12345678901234567890}'),
        ("jsonb", "'null'", "null"),
        ("json", """'{"b":1,  "b":2}'""", '{"b":1,  "b":2}'),
        ("int[]", "'{1,NULL,3}'", [1, None, 3]),
        ("text[]", "'{}'", []),
        ("int[][]", "'{{1,2},{3,4}}'", "{{1,2},{3,4}}"),
        ("numeric[]", "'{1.50}'", "{1.50}"),
        ("mood", "'glad'", "glad"),
        ("price", "1.5", Decimal("1.50")),
        ("daterange", "'[2026-01-01,2026-02-01)'", "[2026-01-01,2026-02-01)"),
        ("bytea", r"'\x00ff'", b"\x00\xff"),
        ("char(4)", "'a'", "a   "),
        ("text", f"'{AWKWARD_TEXT}'", AWKWARD_TEXT),
        ("text", "''", ""),
        ("boolean", "false", False),
        ("smallint", "-32768", -32768),
        ("bigint", str(2**63 - 1), 2**63 - 1),
        ("real", "16777215", 16777215.0),
        ("double precision", "0.30000000000000004", 0.1 + 0.2),
        ("double precision", "'-Infinity'", float("-inf")),
    ],
    "mysql": [
        ("decimal(38,9)", DIGITS_38_9, Decimal(DIGITS_38_9)),
        ("decimal(38,18)", DIGITS_38_18, Decimal(DIGITS_38_18)),
        ("decimal(4,0) unsigned", "9999", Decimal(9999)),
        ("decimal(65,30)", f"{'1' * 35}.{'2' * 30}", f"{'1' * 35}.{'2' * 30}"),
        ("bigint unsigned", str(2**64 - 1), Decimal(2**64 - 1)),
        ("int unsigned", str(2**32 - 1), 2**32 - 1),
        ("int(6) zerofill", "42", 42),
        ("tinyint(1)", "2", 2),
        ("bit(64)", str(2**64 - 1), Decimal(2**64 - 1)),
        ("bit(1)", "1", 1),
        ("float", "16777215", 16777215.0),
        ("double", "0.30000000000000004", 0.1 + 0.2),
        ("double", "1.7976931348623157e308", 1.7976931348623157e308),
        ("time", "'100:00:00'", "100:00:00"),
        ("time(6)", "'-00:00:00.000001'", "-00:00:00.000001"),
        ("datetime(6)", f"'{MOMENT}'", MOMENT),
        ("timestamp(6) null", f"'{MOMENT}'", MOMENT.replace(tzinfo=UTC)),
        ("date", "'9999-12-31'", date.max),
        ("year", "2026", 2026),
        ("json", """'{"n": 12345678901234567890}'""", '{"n": 12345678901234567890}'),
        ("enum('sad','glad')", "'glad'", "glad"),
        ("set('a','b')", "'a,b'", "a,b"),
        ("uuid", f"'{UUID}'", UUID),
        ("blob", "x'00ff220a2c5c'", b'\x00\xff"\n,\\'),
        ("varbinary(4)", "''", b""),
        ("varchar(9) character set latin1", "'ñ€'", "ñ€"),
        ("varchar(9) collate utf8mb4_bin", "'NULL'", "NULL"),
        ("text", f"'{AWKWARD_TEXT}'", AWKWARD_TEXT),
        ("text", "''", ""),
    ],
    "sqlite": [
        ("integer", str(2**63 - 1), 2**63 - 1),
        ("real", "0.1 + 0.2", 0.1 + 0.2),
        ("decimal(10,2)", "19.99", Decimal("19.99")),
        ("decimal(10,2)", "10", Decimal(10)),
        ("numeric", "1234567.891", "1234567.891"),
        ("", "1234567.891", "1234567.891"),
        ("boolean", "1", True),
        ("date", "'2026-03-29'", date(2026, 3, 29)),
        ("date", "'2026-03-29 00:00:00'", date(2026, 3, 29)),
        ("datetime", f"'{MOMENT}'", MOMENT),
        ("datetime", "'2026-03-29T01:30:00.1234560Z'", MOMENT),
        ("timestamp", "'2026-03-29 03:30:00.123456 +02:00'", MOMENT),
        ("blob", "x'00ff'", b"\x00\xff"),
        ("varchar(3)", f"'{AWKWARD_TEXT}'", AWKWARD_TEXT),
    ],
}

# Values that fail their table, and what arrives once the column is loaded as text.
REFUSED = {
    "postgresql": [
        ("numeric(10,2)", "'NaN'", "NaN"),
        ("date", "'infinity'", "infinity"),
        ("date", "'-infinity'", "-infinity"),
        ("date", "'0044-03-15 BC'", "0044-03-15 BC"),
        ("timestamptz", "'infinity'", "infinity"),
        ("timestamp", "'-infinity'", "-infinity"),
        ("timestamp", "'294276-12-31'", "294276-12-31 00:00:00"),
        ("time", "'24:00'", "24:00:00"),
        ("int[]", "'{{1,2},{3,4}}'", "{{1,2},{3,4}}"),
        ("int[]", "'[0:1]={1,2}'", "[0:1]={1,2}"),
    ],
    "mysql": [
        ("date", "'0000-00-00'", "0000-00-00"),
        ("datetime", "'0000-00-00 00:00:00'", "0000-00-00 00:00:00"),
        ("date", "'2026-01-00'", "2026-01-00"),
    ],
    "sqlite": [
        ("integer", "'many'", "many"),
        ("integer", "1.5", "1.5"),
        ("boolean", "2", "2"),
        ("decimal(10,2)", "0.1 + 0.2", "0.30000000000000004"),
        ("decimal(4,2)", "100", "100"),
        ("date", "'2026-03-29 01:00'", "2026-03-29 01:00"),
        ("datetime", "1774747800", "1774747800"),
        ("datetime", "'03/04/2026'", "03/04/2026"),
        ("datetime", "'2026-03-29 01:30:00.1234567'", "2026-03-29 01:30:00.1234567"),
    ],
}


def create_exact_table(shop):
    """Create `exact`, with a row of the values and a row of NULLs. Return the first as it must arrive."""
    cases = EXACT[shop.kind]
    if shop.kind == "postgresql":
        shop.run("CREATE TYPE mood AS ENUM ('sad', 'glad')", "CREATE DOMAIN price AS numeric(6,2)")
    shop.run(
        f"CREATE TABLE exact (id integer, {', '.join(f'c{n} {kind}' for n, (kind, _, _) in enumerate(cases))})",
        f"INSERT INTO exact VALUES (1, {', '.join(value for _, value, _ in cases)})",
        "INSERT INTO exact (id) VALUES (2)",
    )
    return {"id": 1} | {f"c{n}": expected for n, (_, _, expected) in enumerate(cases)}
