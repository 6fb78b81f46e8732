"""A topic that was made anew is not read from the old one's offsets."""

import pytest
from kafka import MockCluster, Topic


@pytest.mark.parametrize("messages", [8, 20])
def test_other_topic_of_the_same_name_stops_though_it_is_long_enough(project, topic, messages):
    topic.configure(sink={})
    topic.spread(range(8))
    project.sync()
    assert project.sync() == ""

    other = Topic(MockCluster(), project)
    other.name = topic.name
    other.cluster.create(other.name)
    other.configure(sink={})
    other.spread(range(100, 100 + messages))
    assert "made anew" in project.sync(code=1)
    assert sorted(project.ids()) == list(range(8))

    project.run("reset", "-p", "p", "--yes")
    project.sync("--append-anyway")
    assert sorted(project.ids()) == list(range(100, 100 + messages))
