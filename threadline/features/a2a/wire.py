"""Models of the A2A 1.0 objects that others send us. They read the forms of A2A 0.3 too."""

import base64
from typing import Annotated, Any, Literal

from pydantic import (
    AliasChoices,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)
from pydantic.alias_generators import to_camel

from threadline.core import parts

Json = dict[str, Any]

CARD = "/.well-known/agent-card.json"
LEGACY_FILE_KEYS = {"raw": "bytes", "url": "uri", "filename": "name", "mediaType": "mimeType"}

STATES = [  # In the order of their numbers.
    SUBMITTED := "TASK_STATE_SUBMITTED",
    WORKING := "TASK_STATE_WORKING",
    COMPLETED := "TASK_STATE_COMPLETED",
    FAILED := "TASK_STATE_FAILED",
    CANCELED := "TASK_STATE_CANCELED",
    INPUT_REQUIRED := "TASK_STATE_INPUT_REQUIRED",
    REJECTED := "TASK_STATE_REJECTED",
    AUTH_REQUIRED := "TASK_STATE_AUTH_REQUIRED",
]
RUNNING = {SUBMITTED, WORKING}
TERMINAL = {COMPLETED, FAILED, CANCELED, REJECTED}


def legacy_enum(name: str, prefix: str) -> str:
    return name.removeprefix(prefix).lower().replace("_", "-")


def _enum(prefix: str, *names: str) -> BeforeValidator:
    """Reads an enum value that comes by name, by number, or as 0.3 spells it."""
    known: dict[object, str] = dict.fromkeys((0, f"{prefix}UNSPECIFIED", "unknown", ""), "")
    for number, name in enumerate(names, 1):
        known |= dict.fromkeys((name, number, legacy_enum(name, prefix)), name)

    def read(value: object) -> str:
        if not isinstance(value, str | int) or value not in known:
            raise ValueError(f"should be one of {', '.join(names)}")
        return known[value]

    return BeforeValidator(read)


def _bytes(value: object) -> bytes:
    if not isinstance(value, str):
        raise ValueError("should be base64")
    # Accept both base64 alphabets, with or without padding.
    bare = "".join(value.split()).rstrip("=")
    return base64.b64decode(bare + "=" * (-len(bare) % 4), b"-_", validate=True)


State = Annotated[str, _enum("TASK_STATE_", *STATES)]
Role = Annotated[str, _enum("ROLE_", "ROLE_USER", "ROLE_AGENT")]
Id = Annotated[str, Field(max_length=200, pattern=r"^[^\x00-\x1f]*$")]
RequiredId = Annotated[Id, Field(min_length=1)]
Header = Annotated[str, Field(max_length=4000, pattern=r"^[ -~]*$")]
Count = Annotated[int, Field(ge=0, lt=2**31)]


class Wire(BaseModel):
    """Reads camelCase or snake_case keys, and takes a null for a missing key, except in `data`."""

    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)

    @model_validator(mode="before")
    @classmethod
    def _read(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        return {k: v for k, v in cls.from_legacy(given).items() if v is not None or k == "data"}

    @classmethod
    def from_legacy(cls, given: Json) -> Json:
        return given


class Part(Wire):
    """One piece of a message or an artifact: text, a file or data."""

    text: str | None = None
    raw: Annotated[bytes, BeforeValidator(_bytes)] | None = None
    url: str | None = None
    data: Any = None
    metadata: Json | None = None
    filename: str = Field("", max_length=1000)
    media_type: str = Field("", max_length=1000)

    @classmethod
    def from_legacy(cls, given: Json) -> Json:
        if not isinstance(file := given.get("file"), dict):
            return given
        return given | {new: file.get(old) for new, old in LEGACY_FILE_KEYS.items()}

    @model_validator(mode="after")
    def _has_one(self) -> "Part":
        kinds = sum(value is not None for value in (self.text, self.raw, self.url, self.data))
        if kinds > 1 or not (kinds or "data" in self.model_fields_set):
            raise ValueError("a part has one of text, raw, url and data")
        return self

    def to_core(self) -> parts.Part:
        named = {"filename": self.filename or None, "media_type": self.media_type or None}
        return parts.Part(**(dict(self) | named))


class Message(Wire):
    message_id: str = ""
    context_id: str = ""
    role: Role = ""
    parts: list[Part] = []


# Requests to our server


class UserMessage(Wire):
    message_id: RequiredId
    context_id: Id = ""
    task_id: Id = ""
    role: Annotated[Literal["ROLE_USER"], _enum("ROLE_", "ROLE_USER")]
    parts: list[Part] = Field(min_length=1, max_length=256)
    metadata: Json | None = None


class Authentication(Wire):
    scheme: Header = ""
    credentials: Header = ""

    @classmethod
    def from_legacy(cls, given: Json) -> Json:
        schemes = given.get("schemes")
        return {"scheme": schemes[0], **given} if schemes and isinstance(schemes, list) else given


class PushConfig(Wire):
    id: Id = ""
    task_id: Id = ""
    url: Header
    token: Header = ""
    authentication: Authentication = Authentication()

    @classmethod
    def from_legacy(cls, given: Json) -> Json:
        inner = given.get("pushNotificationConfig")
        return {**inner, "taskId": given.get("taskId")} if isinstance(inner, dict) else given


class Configuration(Wire):
    task_push_notification_config: PushConfig | None = None
    history_length: Count | None = None
    return_immediately: bool = False

    @classmethod
    def from_legacy(cls, given: Json) -> Json:
        push = {"task_push_notification_config": given.get("pushNotificationConfig")}
        return {**push, "return_immediately": given.get("blocking") is False, **given}


class SendMessage(Wire):
    message: UserMessage
    configuration: Configuration = Configuration()


class TaskQuery(Wire):
    id: RequiredId = Field(validation_alias=AliasChoices("taskId", "task_id", "id"))
    history_length: Count | None = None


class PushQuery(Wire):
    task_id: RequiredId
    id: Id = ""  # Optional in 0.3.

    @classmethod
    def from_legacy(cls, given: Json) -> Json:
        if given.keys() & {"taskId", "task_id"}:
            return given
        return {"taskId": given.get("id"), "id": given.get("pushNotificationConfigId")}


class ListTasks(Wire):
    context_id: Id = ""
    status: State = ""
    page_size: int = Field(50, ge=1, le=100)
    page_token: str = Field("", pattern=r"^([0-9]{1,12}\.[0-9]{1,20}~m-[0-9a-f]+)?$")
    history_length: Count | None = None
    status_timestamp_after: AwareDatetime | None = None
    include_artifacts: bool = False


# Responses to our client


class Artifact(Wire):
    artifact_id: str = ""
    name: str | None = None
    parts: list[Part] = []


class Status(Wire):
    state: State = ""
    message: Message | None = None
    timestamp: str = ""


class Task(Wire):
    id: str = Field(min_length=1)
    context_id: str = ""
    status: Status
    artifacts: list[Artifact] = []
    history: list[Message] = []


class Tasks(Wire):
    tasks: list[Task] = []


class SendResult(Wire):
    task: Task | None = None
    message: Message | None = None

    @classmethod
    def from_legacy(cls, given: Json) -> Json:
        return {str(given["kind"]): given} if "kind" in given else given


class Interface(Wire):
    url: str
    protocol_binding: str = "JSONRPC"
    protocol_version: str = "1.0"
    tenant: str = ""


class Card(Wire):
    name: str
    supported_interfaces: list[Interface]

    @classmethod
    def from_legacy(cls, given: Json) -> Json:
        more = given.get("additionalInterfaces")
        listed = [{"url": given.get("url"), "transport": given.get("preferredTransport")}]
        listed += [one for one in more if isinstance(one, dict)] if isinstance(more, list) else []
        old = [{**one, "protocolBinding": one.get("transport")} for one in listed]
        return {"supported_interfaces": [one | {"protocolVersion": "0.3"} for one in old], **given}
