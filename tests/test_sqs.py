"""The Sqs, Sns and Eventbridge sources, against ministack."""

import json
import shutil
import signal
import time
from decimal import Decimal

import pytest
from aws import new_name, refusal
from conftest import ROOT, ids, wait_for

DENIED = refusal("AccessDenied", status=403)


def messages(count):
    return [ids(id) for id in range(count)]


def deny(queue, *actions):
    queue.proxy.fault = lambda request: DENIED if request.action.startswith(actions) else None


def test_batch_mode_drains_the_queue_into_few_files_and_ends(project, queue):
    queue.send(
        '{"id": 1}', '[{"id": 2}, {"id": 3}]', ids(4, 5), "{'id': 6,}", "[]", *messages(40)[7:]
    )
    queue.configure({"mode": "batch", "batch_size_bytes": 100, "batch_size_seconds": 5}, sink={})
    deny(queue, "Get", "Change")
    assert project.sync() == ""
    assert (sorted(project.ids()), queue.counts()) == (list(range(1, 40)), (0, 0))
    assert len(list(project.root.glob(f"out/sqs.{queue.name}/*.parquet"))) <= 2


@pytest.mark.parametrize(
    ("format", "good", "bad"),
    [
        ("json", ['{"id": 1}', '{"id": 2}'], ["hello", '{"id": 3', "%PDF-1.4"]),
        ("csv", ["id,k\n1,a", "k,id\nb,2\n"], ["id,k"]),
        ("xml", ["<o><id>1</id></o>", '<all><o id="2"/></all>'], ["<o><id>3</o>", "<o/>"]),
    ],
)
def test_body_that_gives_no_row_is_a_dead_letter(project, queue, format, good, bad):
    queue.configure({"format": format})
    queue.send(*good, *bad)
    project.sync()
    letters = project.dead_letters()
    assert (sorted(project.ids()), queue.counts()) == ([1, 2], (0, 0))
    assert sorted(letter["record"] for letter in letters) == sorted(bad)
    assert all(letter["source_uri"].startswith(f"{queue.url}#") for letter in letters)


@pytest.mark.parametrize("denied", [(), ("Get", "Change")])
def test_discover_leaves_every_message_for_the_sync_after_it(project, queue, denied):
    queue.send(*messages(25))
    deny(queue, *denied)
    project.run("discover", "-p", "p")
    assert project.types() == {"id": "long"}
    assert not any(own.startswith("Delete") for own in queue.proxy.requests)
    project.sync()
    assert sorted(project.ids()) == list(range(25))


def test_message_is_deleted_only_after_its_commit(project, queue):
    queue.send(*messages(3))
    landed = []
    queue.proxy.fault = lambda request: (
        landed.extend(project.ids()) if request.action.startswith("Delete") else None
    )
    project.sync()
    assert sorted(landed) == [0, 1, 2]


def test_message_whose_deletion_was_denied_is_known_again_after_a_restart(project, queue):
    queue.create(VisibilityTimeout="1")
    queue.send(*messages(15))
    deny(queue, "Delete")
    assert "allow sqs:DeleteMessage on" in project.sync(code=1)
    deny(queue)
    queue.drain()
    assert sorted(project.ids()) == list(range(15))


@pytest.mark.parametrize("is_senders_fault", [False, True])
def test_failed_entry_of_a_batch_delete_is_deleted_later(project, queue, is_senders_fault):
    queue.create(VisibilityTimeout="1")
    queue.send(ids(1))
    replies = [(200, {"Failed": [{"Id": "0", "SenderFault": is_senders_fault, "Code": "Oops"}]})]
    queue.proxy.fault = lambda request: (
        replies.pop() if replies and "Delete" in request.action else None
    )
    assert ("Oops" in project.sync()) == is_senders_fault
    assert is_senders_fault or queue.counts() == (0, 0)
    queue.drain()
    assert project.ids() == [1]


def test_kills_and_failures_give_each_message_once(project, queue):
    queue.create(VisibilityTimeout="1")
    queue.configure({"batch_size_bytes": 100}, sink={}, buffer_threshold_seconds=0)
    queue.send(*messages(600))
    project.env["SKIPPR_AWS_TIMEOUT_SECONDS"] = "1"
    queue.proxy.storm(
        500, refusal("RequestThrottled"), "before", "after", "half", "hang", share=0.1
    )
    list(project.kill_syncs(10, 0.4))
    queue.drain()
    assert sorted(project.ids()) == list(range(600))


def test_fifo_groups_keep_their_order_through_kills(project, queue):
    queue.create(".fifo", FifoQueue="true", ContentBasedDeduplication="true", VisibilityTimeout="1")
    queue.configure({"batch_size_bytes": 1})
    for group in range(3):
        queue.send(*(ids(group * 100 + n) for n in range(60)), MessageGroupId=str(group))
    list(project.kill_syncs(4, 0.2))
    queue.drain()
    by_group = sorted(project.ids(), key=lambda id: id // 100)
    assert by_group == [group * 100 + n for group in range(3) for n in range(60)]


@pytest.mark.parametrize("may_extend", [True, False])
def test_slow_commit_keeps_its_messages_hidden_or_knows_them_again(
    project, queue, bucket, may_extend
):
    queue.create(VisibilityTimeout="2")
    queue.send(*messages(5))
    project.env |= {"WAL_STORAGE": "s3", "SKIPPR_WAL_S3_BUCKET": bucket.name}
    deny(queue, *([] if may_extend else ["Get", "Change"]))
    visible = []

    def stall(request):
        if request.command == "PUT" and "/segments/" in request.path:
            time.sleep(4)
            visible.append(queue.counts()[0])

    bucket.proxy.fault = stall
    queue.drain()
    assert sorted(project.ids()) == list(range(5))
    assert visible == [0] or not may_extend


def test_stream_outlasts_an_outage_and_stops_cleanly(project, queue):
    project.env["AWS_MAX_ATTEMPTS"] = "1"
    queue.proxy.fault = lambda _: 503 if len(queue.proxy.requests) < 3 else None
    sync = project.start("sync")
    for id in range(2):
        queue.send(ids(id))
        project.wait_for_rows(id + 1)
    wait_for(lambda: queue.counts() == (0, 0))
    sync.send_signal(signal.SIGTERM)
    assert sync.wait(10) == 0


def test_breach_of_the_contract_leaves_the_message_in_the_queue(project, queue):
    queue.configure(on_schema_change="fail")
    queue.send(ids(1))
    project.sync()
    queue.send('{"new": 1}')
    assert "would change" in project.sync(code=1)
    assert sum(queue.counts()) == 1


def test_wrong_settings_give_cause_and_fix(project, queue):
    queue.send(ids(1))
    project.run("doctor")
    assert queue.counts() == (1, 0)
    deny(queue, "Receive")
    assert "allow sqs:ReceiveMessage" in project.run("doctor", code=1).stdout
    queue.proxy.fault = lambda _: refusal("KMS.AccessDeniedException")
    assert "kms:Decrypt" in project.sync(code=1)
    deny(queue)
    aws_url = "https://sqs.eu-west-1.amazonaws.com/123456789012/orders"
    for source, fix in [
        ({"queue_url": queue.url + "x"}, "create it, or correct its name or region"),
        ({"queue_url": "orders"}, "give all of it"),
        ({"queue_url": aws_url, "region": "us-east-1"}, "set region to eu-west-1"),
    ]:
        queue.configure(source)
        assert fix in project.sync(code=1)
        assert fix in project.run("doctor", code=1).stdout


@pytest.mark.parametrize("raw", ["false", "true"])
def test_sns_lands_the_message_alone(project, queue, ministack, raw):
    sns, name = ministack.client("sns"), new_name()
    topic = sns.create_topic(Name=name)["TopicArn"]
    sns.subscribe(
        TopicArn=topic, Protocol="sqs", Endpoint=queue.arn, Attributes={"RawMessageDelivery": raw}
    )
    sns.publish(TopicArn=topic, Message='{"Type": "Notification", "Message": "é"}')
    queue.configure({"topic_arn": topic}, "Sns")
    assert project.sync() == ""
    assert project.rows("--namespace", f"sns.{name}") == [{"type": "Notification", "message": "é"}]


def test_eventbridge_lands_the_detail_of_each_event_once(project, queue, ministack):
    events, bus = ministack.client("events"), new_name()
    events.create_event_bus(Name=bus)
    events.put_rule(Name="all", EventBusName=bus, EventPattern=json.dumps({"source": ["shop"]}))
    events.put_targets(Rule="all", EventBusName=bus, Targets=[{"Id": "q", "Arn": queue.arn}])
    events.put_events(
        Entries=[{"EventBusName": bus, "Source": "shop", "DetailType": "t", "Detail": '{"n": 1}'}]
    )
    exact = "0.12345678901234567890123"
    queue.send(*[f'{{"id": "e", "detail-type": "t", "detail": {{"n": {exact}}}}}'] * 2)
    queue.configure({"event_bus_name": bus}, "Eventbridge")
    project.sync()
    assert sorted(row["n"] for row in project.rows("--namespace", f"eventbridge.{bus}")) == [
        Decimal(exact),
        1,
    ]


def test_state_with_message_ids_opens_and_knows_them_again(project, queue):
    shutil.copytree(ROOT / "tests/fixtures/state-2-queue", project.root, dirs_exist_ok=True)
    queue.configure({"event_bus_name": "bus"}, "Eventbridge")
    queue.send(
        *(json.dumps({"id": "e", "detail-type": "t", "detail": {"id": id}}) for id in (1, 2))
    )
    project.sync()
    assert project.ids() == [1, 2]


def test_discover_refuses_a_queue_whose_messages_can_be_received_only_once(project, queue):
    policy = {"deadLetterTargetArn": queue.arn, "maxReceiveCount": 1}
    queue.create(RedrivePolicy=json.dumps(policy))
    queue.send('{"id": 1}')
    assert "maxReceiveCount" in project.run("discover", "-p", "p", code=1).stderr
    queue.drain()
    assert project.ids() == [1]
