"""The peer for REST: Google's own client fetches a report into Arrow. Arguments: URL, network, first and last day."""

import json
import sys
from datetime import date
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from google.ads.admanager_v1 import Report, ReportServiceClient
from google.auth.credentials import AnonymousCredentials

DIMENSIONS = {"DATE": "int_value", "AD_UNIT_ID": "int_value", "AD_UNIT_NAME": "string_value"}
METRICS = {
    f"{prefix}{name}": member
    for prefix in ("", "AD_SERVER_")
    for name, member in (("IMPRESSIONS", "int_value"), ("CLICKS", "int_value"), ("REVENUE", "double_value"))
}


def fetch(url: str, network: str, first: date, last: date) -> pa.Table:
    client = ReportServiceClient(credentials=AnonymousCredentials(), client_options={"api_endpoint": url})
    start, end = ({"year": day.year, "month": day.month, "day": day.day} for day in (first, last))
    definition = {
        "report_type": "HISTORICAL",
        "dimensions": list(DIMENSIONS),
        "metrics": list(METRICS),
        "date_range": {"fixed": {"start_date": start, "end_date": end}},
    }
    report = client.create_report(parent=f"networks/{network}", report=Report(report_definition=definition))
    result = client.run_report(name=report.name).result().report_result
    batches = []
    for page in client.fetch_report_result_rows({"name": result, "page_size": 10_000}).pages:
        # The bare protobuf messages, which are much quicker to read than the client's wrappers.
        rows = type(page).pb(page).rows
        dimensions = [row.dimension_values for row in rows]
        metrics = [row.metric_value_groups[0].primary_values for row in rows]
        columns = {
            name: [getattr(values[index], member) for values in part]
            for part, members in ((dimensions, DIMENSIONS), (metrics, METRICS))
            for index, (name, member) in enumerate(members.items())
        }
        batches.append(pa.record_batch(columns))
    return pa.Table.from_batches(batches)


if __name__ == "__main__":
    table = fetch(sys.argv[1], sys.argv[2], *map(date.fromisoformat, sys.argv[3:]))
    micros = pc.round(pc.multiply(table["REVENUE"], 1e6)).cast(pa.int64())
    sums = [pc.sum(column).as_py() for column in (table["AD_UNIT_ID"], table["CLICKS"], micros)]
    Path("result.json").write_text(json.dumps([len(table), *sums]))
