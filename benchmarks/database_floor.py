"""The floor: the bare driver reads `orders` and throws the rows away. Argument: the database's URL."""

import sys
from urllib.parse import unquote, urlsplit

url = urlsplit(sys.argv[1])
QUERY = "SELECT * FROM orders"

if url.scheme.startswith("postgresql"):
    import adbc_driver_postgresql.dbapi

    address = url._replace(scheme="postgresql").geturl()
    with adbc_driver_postgresql.dbapi.connect(address) as connection, connection.cursor() as cursor:
        cursor.execute(QUERY)
        print(sum(len(batch) for batch in cursor.fetch_record_batch()))
else:
    if url.scheme == "sqlite":
        import sqlite3

        cursor = sqlite3.connect(url.path[1:]).cursor()
    else:
        import pymysql

        login = {"user": url.username, "password": unquote(url.password or ""), "database": url.path[1:]}
        cursor = pymysql.connect(host=url.hostname, port=url.port, **login).cursor(pymysql.cursors.SSCursor)
    cursor.execute(QUERY)
    print(sum(1 for _ in cursor))
