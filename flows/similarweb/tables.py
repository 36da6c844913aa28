"""The table of figures, and the views over it. The SQL is DuckDB's; the warehouse translates it."""

import pyarrow as pa

from blocks.similarweb import Series
from blocks.warehouse import Table
from flows.similarweb.spelling import METRICS

FIGURES = Table(
    "similarweb_figures",
    pa.schema(
        [
            ("domain", pa.string()),
            ("country", pa.string()),
            ("device", pa.string()),
            ("granularity", pa.string()),
            ("main_domain_only", pa.bool_()),
            ("metric", pa.string()),
            ("month", pa.date32()),
            ("date", pa.date32()),
            ("value", pa.float64()),
            ("last_updated", pa.date32()),
        ]
    ),
    key=(*Series._fields, "metric", "month", "date"),
    partition_by=(*Series._fields, "metric", "month"),
    date_column="month",
)

_SERIES = ", ".join(Series._fields)
_MARKET = "country, device, granularity, main_domain_only, date"

TRAFFIC = f"""
SELECT domain, country, device, granularity, date,
    {", ".join(f"MAX(CASE WHEN metric = '{metric}' THEN value END) AS {metric}" for metric in METRICS)},
    main_domain_only
FROM {FIGURES.name}
GROUP BY {_SERIES}, date"""

# It has no column for main_domain_only, so a series that was bought both ways shows only the one with subdomains.
DESKTOP = f"""
SELECT value AS avg_visits, date, device, country, domain, granularity
FROM {FIGURES.name}
WHERE device = 'desktop' AND metric = 'visits'
QUALIFY main_domain_only = MIN(main_domain_only) OVER (PARTITION BY domain, country, granularity)"""


def share(condition: str = "TRUE") -> str:
    """Each domain's visits against those of the other domains that meet `condition`."""
    return f"""
WITH shares AS (
    SELECT {_SERIES}, date, value AS visits,
        value / NULLIF(SUM(value) OVER (PARTITION BY {_MARKET}), 0) AS share,
        RANK() OVER (PARTITION BY {_MARKET} ORDER BY value DESC) AS rank,
        COUNT(*) OVER (PARTITION BY {_MARKET}) AS domains_compared
    FROM {FIGURES.name}
    WHERE metric = 'visits' AND {condition}
), paired AS (
    SELECT *,
        LAG(visits) OVER (PARTITION BY {_SERIES} ORDER BY date) AS visits_before,
        LAG(share) OVER (PARTITION BY {_SERIES} ORDER BY date) AS share_before,
        DATE_DIFF('day', LAG(date) OVER (PARTITION BY {_SERIES} ORDER BY date), date)
            <= CASE granularity WHEN 'daily' THEN 1 WHEN 'weekly' THEN 7 ELSE 31 END AS is_next_period
    FROM shares
)
SELECT domain, country, device, granularity, date, visits, share, rank,
    CASE WHEN is_next_period THEN visits / NULLIF(visits_before, 0) - 1 END AS change,
    CASE WHEN is_next_period THEN share - share_before END AS share_change,
    domains_compared, main_domain_only
FROM paired"""


VIEWS = {"similarweb_traffic": TRAFFIC, "similarweb_desktop": DESKTOP, "similarweb_share": share()}
