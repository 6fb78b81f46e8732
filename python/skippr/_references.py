"""Names that stand for a variable, or for an entry of a config."""

import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

from skippr._errors import ConfigError

if TYPE_CHECKING:
    from skippr._config import Config


@dataclass(frozen=True)
class EnvRef:
    """An environment variable, saved as `${NAME}` and read when a pipeline runs.

    `default` stands in where the variable is unset or empty. A secret cannot have one.
    """

    name: str
    # Kept out of `repr`, since it may be a secret that is about to be refused.
    default: str | int | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and re.fullmatch(r"\w+", self.name, re.ASCII)):
            fix = 'give the name of the variable and not its value, as in EnvRef("DB_PASSWORD")'
            raise ConfigError("that is no name of an environment variable", fix=fix)

    def __str__(self) -> str:
        default = "" if self.default is None else f":-{self.default}"
        return f"${{{self.name}{default}}}"


@dataclass(frozen=True)
class Reference:
    role: ClassVar[str]
    name: str
    config: "Config" = field(repr=False)

    def __str__(self) -> str:
        return f"{self.role}s.{self.name}"


class DataSourceRef(Reference):
    """An entry of `data_sources`."""

    role = "data_source"


class DataSinkRef(Reference):
    """An entry of `data_sinks`."""

    role = "data_sink"


class SchemaSinkRef(Reference):
    """An entry of `schema_sinks`."""

    role = "schema_sink"


class DeadletterSinkRef(Reference):
    """An entry of `deadletter_sinks`."""

    role = "deadletter_sink"


class PipelineRef(Reference):
    """An entry of `pipelines`, for a `Session` to run."""

    role = "pipeline"


ROLES = {kind.role: kind for kind in Reference.__subclasses__()}
