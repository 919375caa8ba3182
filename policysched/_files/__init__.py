"""Reading what users store: text, YAML, policy bundles and their schemas."""

from policysched._files.config import Config, read_config
from policysched._files.configmap import (
    MAX_CLIENT_SIDE_APPLY_BYTES,
    MAX_CONFIGMAP_BYTES,
    configmap_data,
    format_configmap,
)
from policysched._files.documents.document import Document, FieldPath, format_path
from policysched._files.documents.objects import read_documents, read_objects
from policysched._files.policies import MANIFEST_SUFFIXES, POLICY_SUFFIX, is_manifest, read_policies
from policysched._files.schemas import FileFormat, advice, load_schema, read_checked
from policysched._files.text import (
    CURLY_QUOTES,
    MAX_SMALL_FILE_MEBIBYTES,
    STDIN,
    InputError,
    Source,
    decode_source,
    has_suffix,
    is_folder,
    list_folder,
    list_subfolders,
    opened,
    read_source,
)
