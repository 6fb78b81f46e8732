"""Load files, queues and databases into Parquet or a warehouse, every row exactly once.

`load` does one load. `Config` describes pipelines, as `skippr.yml` does, and `Session` runs one.
"""

from skippr import ray as ray
from skippr._catalog import *  # noqa: F403
from skippr._config import CloudTablesStore as CloudTablesStore
from skippr._config import Config as Config
from skippr._config import DynamoDbStore as DynamoDbStore
from skippr._config import LocalStorage as LocalStorage
from skippr._config import S3Storage as S3Storage
from skippr._config import SledStore as SledStore
from skippr._errors import ConfigError as ConfigError
from skippr._errors import DataError as DataError
from skippr._errors import SkipprError as SkipprError
from skippr._errors import StateError as StateError
from skippr._errors import UnavailableError as UnavailableError
from skippr._load import load as load
from skippr._native import VERSION as _VERSION
from skippr._options import DataSink as DataSink
from skippr._options import DataSource as DataSource
from skippr._options import SchemaSink as SchemaSink
from skippr._page import Page as Page
from skippr._references import DataSinkRef as DataSinkRef
from skippr._references import DataSourceRef as DataSourceRef
from skippr._references import DeadletterSinkRef as DeadletterSinkRef
from skippr._references import EnvRef as EnvRef
from skippr._references import PipelineRef as PipelineRef
from skippr._references import SchemaSinkRef as SchemaSinkRef
from skippr._session import Session as Session

__version__ = _VERSION
