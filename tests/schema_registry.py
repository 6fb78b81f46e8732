"""A stand-in for a schema registry, which Confluent's own serializers can register with."""

import json
from urllib.parse import unquote, urlsplit

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.serialization import SerializationContext


class Registry:
    def __init__(self, server, topic):
        self.url, self.topic, self.schemas, self.subjects = server.url, topic, [], {}
        self.client = SchemaRegistryClient({"url": self.url})
        server.fault = self.answer
        topic.configure({"schema_registry_url": self.url})

    def register(self, subject, schema):
        schema = {
            key: schema[key] for key in ("schema", "schemaType", "references") if key in schema
        }
        if schema not in self.schemas:
            self.schemas.append(schema)
        versions, id = self.subjects.setdefault(subject, []), self.schemas.index(schema) + 1
        if id not in versions:
            versions.append(id)
        return {**schema, "id": id, "subject": subject, "version": versions.index(id) + 1}

    def answer(self, request):
        match [request.command, *map(unquote, urlsplit(request.path).path.split("/")[1:])]:
            case ["POST", "subjects", subject, *_]:
                return 200, self.register(subject, json.loads(request.body))
            case ["GET", "schemas", "ids", id] if 0 < int(id) <= len(self.schemas):
                return 200, self.schemas[int(id) - 1]
            case ["GET", "subjects", subject, "versions", version] if subject in self.subjects:
                id = self.subjects[subject][int(version) - 1]
                return 200, self.register(subject, self.schemas[id - 1])
            case ["GET", "schemas", *_]:
                return 404, {"error_code": 40403, "message": "no such schema"}
        return 404, {"error_code": 40401, "message": "no such subject"}

    def serializer(self, serializer, part="value"):
        return lambda value: serializer(value, SerializationContext(self.topic.name, part))
