import asyncio
import json
from uuid import uuid4

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from prefect.client.schemas import FlowRun
from prefect_gcp.workers.cloud_run_v2 import CloudRunWorkerJobV2Configuration

from deployments.cloud_run import job_template


def test_the_template_makes_a_job_that_prefect_gcp_accepts(prefect_database):
    # A key of our own making, or prefect-gcp would go looking for this machine's credentials.
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {"project_id": "p", "client_email": "a@p.example", "token_uri": "http://127.0.0.1:9/token"}
    credentials = {"service_account_info": json.dumps({**account, "private_key": key.decode()})}
    template = job_template("registry.example/lakeward:1", "europe-west1")
    job = asyncio.run(CloudRunWorkerJobV2Configuration.from_template_and_values(template, {"credentials": credentials}))
    job.prepare_for_flow_run(FlowRun(flow_id=uuid4(), name="run"))
    body = job.job_body["template"]["template"]
    assert (job.region, body["timeout"], body["maxRetries"]) == ("europe-west1", "21600s", 0)
    assert body["containers"][0]["image"] == "registry.example/lakeward:1"
    assert body["containers"][0]["resources"]["limits"] == {"cpu": "2000m", "memory": "4Gi"}
