# Block documents as release 0.1 saves them, by type. Every later release must read each of these fields.
lakeward-data-lake: {path: gs://bucket/folder, gcs_bucket: null, gcp_credentials: key, wait_seconds: 5}
lakeward-warehouse:
  {path: data/warehouse.duckdb, wait_seconds: 5, dataset: project.dataset, gcp_credentials: key, location: EU,
   create_missing: false, staging: external, max_bytes_billed: 1000000000, labels: {team: data}}
lakeward-open-library:
  {url: "http://127.0.0.1:9", requests_per_second: 2, concurrency: 3, timeout_seconds: 5, attempts: 2,
   backoff_seconds: 1, contact: team@example.com}
lakeward-similarweb: {url: "http://127.0.0.1:9", api_key: made-up-key, api_version: v1, credits_per_figure: 2}
lakeward-ad-manager:
  {url: "http://127.0.0.1:9", network_code: "1234", service_account_info: null, service_account_file: key.json,
   time_zone: Europe/Madrid, currency_code: EUR, poll_seconds: 2, report_timeout_seconds: 60}
lakeward-remote-host:
  {host: 127.0.0.1, port: 9, user: reports, private_key: null, private_key_file: id_reports, host_key: null,
   instance: null, project: null, zone: null, internal_ip: false, tunnel_through_iap: false, work_dir: /var/tmp,
   timeout_seconds: 60, attempts: 2, backoff_seconds: 1, concurrency: 1}
lakeward-database: {url: "sqlite:///shop.db", time_zone: Europe/Madrid}
