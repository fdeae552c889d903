"""A stand-in for SpiceDB, on the official messages and stubs. `python fake_spicedb.py PORT` runs it alone.

Requests must pass the rules that the protocol's definitions carry, and the limits of a server with default
settings. Answers follow from the schema and the relationships that were written, and are as stale as the
asked consistency allows.
"""

import contextlib
import math
import re
import secrets
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import grpc
from authzed.api.v1 import core_pb2 as core
from authzed.api.v1 import permission_service_pb2 as permissions
from authzed.api.v1 import permission_service_pb2_grpc, schema_service_pb2_grpc
from authzed.api.v1 import schema_service_pb2 as schemas
from buf.validate import validate_pb2
from google.protobuf.unknown_fields import UnknownFieldSet
from grpc import StatusCode as Code

from zed import Node, Schema, SchemaError

KEY = "pult-test-key"
MOST_UPDATES = MOST_READ = 1000
MOST_CHECKS = 10_000
Update = core.RelationshipUpdate
Answer = permissions.CheckPermissionResponse


class Refusal(Exception):
    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code = code


def require(holds: object, message: str, code: Code = Code.INVALID_ARGUMENT) -> None:
    if not holds:
        raise Refusal(code, message)


def validate(message: Any) -> None:
    """Apply the rules in the message's own descriptor. A field with a wrong number or type fails too."""
    require(not len(UnknownFieldSet(message)), f"{message.DESCRIPTOR.name} has an unknown field")
    for oneof in message.DESCRIPTOR.oneofs:
        is_required = oneof.GetOptions().Extensions[validate_pb2.oneof].required
        require(message.WhichOneof(oneof.name) or not is_required, f"{oneof.full_name} is required")
    for field in message.DESCRIPTOR.fields:
        rules, value = field.GetOptions().Extensions[validate_pb2.field], getattr(message, field.name)
        fault = f"{field.full_name} is not valid"
        if field.is_repeated:
            for item in value:
                validate(item)
        elif field.has_presence and not message.HasField(field.name):
            require(not rules.required, fault)
        elif field.message_type:
            validate(value)
        elif rules.HasField("string"):
            size, text = len(value.encode()), rules.string
            require(text.min_bytes <= size <= (text.max_bytes or math.inf), fault)
            require(not text.pattern or re.fullmatch(text.pattern, value), fault)
        elif rules.HasField("enum"):
            require(value in field.enum_type.values_by_number and value not in rules.enum.not_in, fault)
        elif rules.bool.HasField("const"):
            require(value == rules.bool.const, fault)


class Tuple(NamedTuple):
    resource: Node
    relation: str
    subject: Node

    @classmethod
    def of(cls, resource: Any, relation: str, subject: Any) -> "Tuple":
        require(not subject.optional_relation, "the fake has no subject sets", Code.UNIMPLEMENTED)
        nodes = [(it.object_type, it.object_id) for it in (resource, subject.object)]
        require("*" not in (nodes[0][1], nodes[1][1]), "a wildcard is not allowed here")
        return cls(nodes[0], relation, nodes[1])

    @classmethod
    def parse(cls, text: str) -> "Tuple":
        resource_type, resource_id, relation, subject_type, subject_id = re.split("[:#@]", text)
        return cls((resource_type, resource_id), relation, (subject_type, subject_id))

    def __str__(self) -> str:
        return f"{':'.join(self.resource)}#{self.relation}@{':'.join(self.subject)}"

    def message(self) -> Any:
        resource, subject = (
            core.ObjectReference(object_type=kind, object_id=id) for kind, id in (self.resource, self.subject)
        )
        subject = core.SubjectReference(object=subject)
        return core.Relationship(resource=resource, relation=self.relation, subject=subject)


class Datastore:
    """Every revision of the relationships."""

    def __init__(self) -> None:
        self.id = secrets.token_hex(4)
        self.schema = Schema()
        self.head = 0
        # What a read gets unless it asks for more. A real server moves it every few seconds.
        self.cached = 0
        # By type, resource and relation, and subject: the revisions at which it came and went.
        self.history: dict[str, dict[tuple[str, str], dict[Node, list[int]]]] = defaultdict(dict)

    def token(self, revision: int) -> Any:
        return core.ZedToken(token=f"{self.id}.{revision}")

    def revision(self, consistency: Any) -> int:
        match consistency.WhichOneof("requirement"):
            case "fully_consistent":
                return self.head
            case "at_least_as_fresh" | "at_exact_snapshot" as kind:
                datastore, _, revision = getattr(consistency, kind).token.partition(".")
                require(datastore == self.id and int(revision) <= self.head, "invalid zedtoken")
                return max(int(revision), self.cached if kind == "at_least_as_fresh" else 0)
        return self.cached

    def related(self, resource: Node, relation: str, revision: int) -> list[Node]:
        subjects = self.history[resource[0]].get((resource[1], relation), {})
        return [it for it, flips in subjects.items() if sum(at <= revision for at in flips) % 2]

    def has(self, it: Tuple) -> bool:
        return it.subject in self.related(it.resource, it.relation, self.head)

    def of_type(self, kind: str, revision: int) -> Iterator[Tuple]:
        for id, relation in self.history[kind]:
            for subject in self.related((kind, id), relation, revision):
                yield Tuple((kind, id), relation, subject)

    def matching(self, wanted: Any, revision: int) -> list[Tuple]:
        subject = wanted.optional_subject_filter
        self.know(wanted.resource_type, wanted.optional_relation)
        if wanted.HasField("optional_subject_filter"):
            self.know(subject.subject_type)
        return sorted(
            it
            for it in self.of_type(wanted.resource_type, revision)
            if wanted.optional_resource_id in ("", it.resource[1])
            and it.resource[1].startswith(wanted.optional_resource_id_prefix)
            and wanted.optional_relation in ("", it.relation)
            and subject.subject_type in ("", it.subject[0])
            and subject.optional_subject_id in ("", it.subject[1])
        )

    def know(self, kind: str, member: str = "") -> None:
        require(kind in self.schema.definitions, f"no definition {kind}", Code.FAILED_PRECONDITION)
        is_known = not member or member in self.schema.definitions[kind]
        require(is_known, f"no relation or permission {kind}#{member}", Code.FAILED_PRECONDITION)

    def check(self, question: Tuple, revision: int) -> bool:
        self.know(question.resource[0], question.relation)
        self.know(question.subject[0])
        return self.schema.allows(*question, lambda node, relation: self.related(node, relation, revision))

    def commit(self, changes: dict[Tuple, bool]) -> None:
        flipped = [it for it, is_present in changes.items() if self.has(it) != is_present]
        self.head += 1
        for (kind, id), relation, subject in flipped:
            self.history[kind].setdefault((id, relation), {}).setdefault(subject, []).append(self.head)

    def write_schema(self, text: str) -> None:
        try:
            schema = Schema(text)
        except SchemaError as error:
            raise Refusal(Code.INVALID_ARGUMENT, str(error)) from error
        for kind, definition in self.schema.definitions.items():
            if schema.definitions.get(kind) != definition:
                for it in self.of_type(kind, self.head):
                    relations = schema.definitions[kind].relations if kind in schema.definitions else {}
                    require(it.subject[0] in relations.get(it.relation, []), f"{it} needs the old schema")
        self.schema = schema
        self.cached = self.head = self.head + 1

    def write(self, request: Any) -> None:
        require(len(request.updates) <= MOST_UPDATES, "too many updates")
        changes: dict[Tuple, bool] = {}
        for update in request.updates:
            it = Tuple.of(
                update.relationship.resource, update.relationship.relation, update.relationship.subject
            )
            require(it not in changes, f"more than one update of {it}")
            self.know(it.resource[0], it.relation)
            allowed = self.schema.definitions[it.resource[0]].relations.get(it.relation, [])
            require(it.subject[0] in allowed, f"the schema does not allow {it}")
            is_new = update.operation != Update.OPERATION_CREATE or not self.has(it)
            require(is_new, f"{it} exists", Code.ALREADY_EXISTS)
            changes[it] = update.operation != Update.OPERATION_DELETE
        for condition in request.optional_preconditions:
            is_met = bool(self.matching(condition.filter, self.head)) == (
                condition.operation == permissions.Precondition.OPERATION_MUST_MATCH
            )
            require(is_met, "unable to satisfy write precondition", Code.FAILED_PRECONDITION)
        self.commit(changes)


def rpc(method: Callable[[Any, Any], Any]) -> Callable[[Any, Any, grpc.ServicerContext], Any]:
    def guarded(fake: "SpiceDb", request: Any, context: grpc.ServicerContext) -> Any:
        try:
            scheme, _, key = dict(context.invocation_metadata()).get("authorization", "").partition(" ")
            require(scheme.lower() == "bearer" and key, "missing preshared key", Code.UNAUTHENTICATED)
            require(key == KEY, "invalid preshared key", Code.PERMISSION_DENIED)
            validate(request)
            fake.before(method.__name__)
            with fake.lock:
                answer = method(fake, request)
            fake.after(method.__name__)
            return answer
        except Refusal as refusal:
            if refusal.code == Code.INVALID_ARGUMENT:
                fake.invalid.append(str(refusal))
            context.abort(refusal.code, str(refusal))

    return guarded


class SpiceDb(
    permission_service_pb2_grpc.PermissionsServiceServicer, schema_service_pb2_grpc.SchemaServiceServicer
):
    def __init__(self, port: int, key_and_chain: tuple[bytes, bytes] | None = None) -> None:
        self.address = f"127.0.0.1:{port}"
        self.data = Datastore()
        self.lock = threading.RLock()
        # The relationship writes that were applied, and why requests were refused as invalid.
        self.writes: list[Any] = []
        self.invalid: list[str] = []
        # For faults. They get the method's name, and may wait or raise a Refusal.
        self.before: Callable[[str], None] = lambda _: None
        self.after: Callable[[str], None] = lambda _: None
        self._key_and_chain = key_and_chain

    def start(self) -> None:
        self.server = grpc.server(ThreadPoolExecutor(16))
        permission_service_pb2_grpc.add_PermissionsServiceServicer_to_server(self, self.server)
        schema_service_pb2_grpc.add_SchemaServiceServicer_to_server(self, self.server)
        if self._key_and_chain:
            self.server.add_secure_port(self.address, grpc.ssl_server_credentials([self._key_and_chain]))
        else:
            self.server.add_insecure_port(self.address)
        self.server.start()

    def stop(self) -> None:
        self.server.stop(None).wait()

    def tuples(self, *kinds: str) -> set[str]:
        with self.lock:
            return {str(it) for kind in kinds for it in self.data.of_type(kind, self.data.head)}

    def allows(self, question: str) -> bool:
        with self.lock:
            return self.data.check(Tuple.parse(question), self.data.head)

    def change(self, changes: dict[str, bool]) -> None:
        """As another client would, long enough ago for every read to see it."""
        with self.lock:
            self.data.commit({Tuple.parse(text): is_present for text, is_present in changes.items()})
            self.data.cached = self.data.head

    @rpc
    def ReadSchema(self, _: Any) -> Any:
        require(self.data.schema.definitions, "no schema has been defined", Code.NOT_FOUND)
        token = self.data.token(self.data.head)
        return schemas.ReadSchemaResponse(schema_text=str(self.data.schema), read_at=token)

    @rpc
    def WriteSchema(self, request: Any) -> Any:
        self.data.write_schema(request.schema)
        return schemas.WriteSchemaResponse(written_at=self.data.token(self.data.head))

    @rpc
    def WriteRelationships(self, request: Any) -> Any:
        self.data.write(request)
        self.writes.append(request)
        return permissions.WriteRelationshipsResponse(written_at=self.data.token(self.data.head))

    @rpc
    def ReadRelationships(self, request: Any) -> Iterator[Any]:
        require(request.optional_limit <= MOST_READ, "the limit is too high")
        revision, skipped = self.data.revision(request.consistency), 0
        if request.HasField("optional_cursor"):
            revision, skipped = map(int, request.optional_cursor.token.split("."))
        found = self.data.matching(request.relationship_filter, revision)[skipped:]
        read_at = self.data.token(revision)
        return (
            permissions.ReadRelationshipsResponse(
                read_at=read_at,
                relationship=it.message(),
                after_result_cursor=core.Cursor(token=f"{revision}.{number}"),
            )
            for number, it in enumerate(found[: request.optional_limit or None], skipped + 1)
        )

    @rpc
    def CheckBulkPermissions(self, request: Any) -> Any:
        require(len(request.items) <= MOST_CHECKS, "too many checks")
        revision = self.data.revision(request.consistency)
        response = permissions.CheckBulkPermissionsResponse(checked_at=self.data.token(revision))
        for item in request.items:
            pair = response.pairs.add(request=item)
            try:
                is_allowed = self.data.check(Tuple.of(item.resource, item.permission, item.subject), revision)
                pair.item.permissionship = (
                    Answer.PERMISSIONSHIP_HAS_PERMISSION
                    if is_allowed
                    else Answer.PERMISSIONSHIP_NO_PERMISSION
                )
            except Refusal as refusal:
                pair.error.code, pair.error.message = refusal.code.value[0], str(refusal)
        return response


@contextlib.contextmanager
def serving(port: int, key_and_chain: tuple[bytes, bytes] | None = None) -> Iterator[SpiceDb]:
    fake = SpiceDb(port, key_and_chain)
    fake.start()
    try:
        yield fake
    finally:
        fake.stop()


if __name__ == "__main__":
    with serving(int(sys.argv[1])) as alone:
        alone.server.wait_for_termination()
