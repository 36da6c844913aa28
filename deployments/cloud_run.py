"""The job template of the Cloud Run v2 work pool."""

from typing import Any

from prefect_gcp.workers.cloud_run_v2 import CloudRunWorkerV2


def job_template(image: str, region: str) -> dict[str, Any]:
    """prefect-gcp's template, whose 512 MiB and 10 minutes would end most of these jobs early."""
    template: dict[str, Any] = CloudRunWorkerV2.get_default_base_job_template()
    defaults = {
        "image": image,
        "region": region,
        "launch_stage": "GA",
        "cpu": "2000m",
        # Cloud Run's disk is memory too, and files wait there on their way to GCS.
        "memory": "4Gi",
        "timeout": 6 * 3600,
        # Prefect would refuse a second start of the same run; the next scheduled run catches up.
        "max_retries": 0,
    }
    for name, value in defaults.items():
        template["variables"]["properties"][name]["default"] = value
    return template
