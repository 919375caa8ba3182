"""Reading what users store: text, YAML, policy bundles and their schemas."""

from policysched._files.config import Config, read_config
from policysched._files.configmap import (
    MAX_CLIENT_SIDE_APPLY_BYTES,
    configmap_data,
    format_configmap,
)
from policysched._files.document import Document, FieldPath, format_path
from policysched._files.errors import InputError
from policysched._files.objects import read_objects, read_only_document
from policysched._files.policies import MANIFEST_SUFFIXES, POLICY_SUFFIX, is_manifest, read_policies
from policysched._files.schemas import load_schema, quoting_advice
from policysched._files.snapshot import refuse_unknown_snapshot, snapshot_header
from policysched._files.text import (
    MAX_SMALL_FILE_MEBIBYTES,
    STDIN,
    Source,
    has_suffix,
    is_folder,
    list_folder,
    read_source,
)

__all__ = [
    "MANIFEST_SUFFIXES",
    "MAX_CLIENT_SIDE_APPLY_BYTES",
    "MAX_SMALL_FILE_MEBIBYTES",
    "POLICY_SUFFIX",
    "STDIN",
    "Config",
    "Document",
    "FieldPath",
    "InputError",
    "Source",
    "configmap_data",
    "format_configmap",
    "format_path",
    "has_suffix",
    "is_folder",
    "is_manifest",
    "list_folder",
    "load_schema",
    "quoting_advice",
    "read_config",
    "read_objects",
    "read_only_document",
    "read_policies",
    "read_source",
    "refuse_unknown_snapshot",
    "snapshot_header",
]
