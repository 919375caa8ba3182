"""From manifest files to the objects that an API server and its controllers would hold."""

from policysched._manifests.fields.check import format_time, parse_time
from policysched._manifests.fields.shapes import TEXT_KEYS
from policysched._manifests.load import complete, decode_all, load_cluster
from policysched._manifests.manifest import Body, Manifest, Warnings
from policysched._manifests.read import as_manifest
from policysched._manifests.samples import read_samples, sample_manifests
from policysched._manifests.snapshot import snapshot_header, trimmed
