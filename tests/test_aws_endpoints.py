"""The host of each service, beside botocore's choice. A proxy on loopback hears it, and refuses."""

import boto3
import pytest
from aws import EMPTY_LISTING, KEY_ID, SECRET, sign_in
from botocore.config import Config
from conftest import ids

CALLS = {
    "s3": ("list_objects_v2", {"Bucket": "lake"}),
    "sqs": ("list_queues", {}),
    "glue": ("get_databases", {}),
    "athena": ("list_work_groups", {}),
    "dynamodb": ("list_tables", {}),
}
OTHER_PARTITIONS = ["cn-north-1", "eusc-de-east-1", "us-iso-east-1", "us-isob-east-1"]
OTHER_PARTITIONS += ["eu-isoe-west-1", "us-isof-south-1"]
PLAIN, FIPS, DUAL_STACK, BOTH = (False, False), (True, False), (False, True), (True, True)


class Asked(Exception):
    pass


def botocores_host(service, region, fips=False, dual_stack=False):
    def stop(request, **_):
        raise Asked(request.url.split("/")[2])

    config = Config(use_fips_endpoint=fips, use_dualstack_endpoint=dual_stack)
    keys = {"aws_access_key_id": KEY_ID, "aws_secret_access_key": SECRET}
    client = boto3.client(service, region, config=config, **keys)
    client.meta.events.register("before-send", stop)
    operation, arguments = CALLS[service]
    with pytest.raises(Asked) as asked:
        getattr(client, operation)(**arguments)
    return str(asked.value)


@pytest.fixture
def tunnel(project, proxy_to):
    sign_in(project)
    proxy = proxy_to(0)
    proxy.fault = lambda _: 403
    project.env |= {"HTTPS_PROXY": proxy.url, "NO_PROXY": "", "AWS_MAX_ATTEMPTS": "1"}
    return proxy


@pytest.mark.parametrize(
    ("region", "variant"),
    [
        *((region, PLAIN) for region in OTHER_PARTITIONS),
        *((region, DUAL_STACK) for region in OTHER_PARTITIONS[:2]),
        *(("us-east-2", variant) for variant in (PLAIN, FIPS, DUAL_STACK, BOTH)),
        *(("us-gov-west-1", variant) for variant in (FIPS, BOTH)),
    ],
)
def test_hosts_are_those_that_botocore_picks(project, bucket, tunnel, region, variant):
    fips, dual_stack = (str(flag).lower() for flag in variant)
    project.env |= {"AWS_USE_FIPS_ENDPOINT": fips, "AWS_USE_DUALSTACK_ENDPOINT": dual_stack}
    project.env["AWS_REGION"] = region
    del project.env["AWS_ENDPOINT_URL_S3"]
    queue = {"queue_url": f"https://{botocores_host('sqs', region)}/123456789012/orders"}
    lake = {"s3_bucket": "lake", "glue_database_name": "shop"}
    project.configure(queue, lake, connector="Sqs", sink_connector="Athena")
    project.run("doctor", code=1)
    project.run("--store-type", "dynamodb", "--store-name", "state", "status", code=1)
    # Glue and Athena are asked only once the bucket has answered.
    bucket.proxy.fault = lambda _: (200, EMPTY_LISTING)
    for catalog in ("AwsDataCatalog", "other"):
        project.configure(sink=lake | {"catalog": catalog}, sink_connector="Athena")
        project.write("a.jsonl", ids(1))
        project.sync(code=1, env={"AWS_ENDPOINT_URL_S3": f"{bucket.proxy.url}/-fips."})
    assert set(tunnel.requests) == {
        f"CONNECT {botocores_host(service, region, *variant)}:443" for service in CALLS
    }


def test_endpoint_that_is_not_fips_is_refused_if_the_profile_asks_for_that(project, bucket):
    (project.root / "aws-config").write_text("[default]\nuse_fips_endpoint = true\n")
    project.write("a.jsonl", ids(1))
    error = project.sync(code=1, env={"AWS_CONFIG_FILE": str(project.root / "aws-config")})
    assert "is no FIPS endpoint" in error and bucket.proxy.requests == []
