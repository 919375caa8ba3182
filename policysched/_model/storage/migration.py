"""Where an in-tree disk can be used, on a node that has handed its plugin over to a CSI driver."""

from collections.abc import Mapping

from msgspec.structs import replace

from policysched._model.objects.selectors import NodeTerm, Requirement
from policysched._model.storage.mounts import Mount

_ZONE, _BETA_ZONE = "topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"
_REGION, _BETA_REGION = "topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"

Terms = tuple[NodeTerm, ...]


def plugin_and_zone_key(source: Mount) -> tuple[str, str] | None:
    """kube-scheduler reads the affinity of every other kind of volume as it is written."""
    if source.aws_elastic_block_store:
        return "kubernetes.io/aws-ebs", "topology.ebs.csi.aws.com/zone"
    if source.gce_persistent_disk:
        return "kubernetes.io/gce-pd", "topology.gke.io/zone"
    if source.cinder:
        return "kubernetes.io/cinder", "topology.cinder.csi.openstack.org/zone"
    return None


def in_drivers_keys(terms: Terms, labels: Mapping[str, str], zone_key: str) -> Terms:
    """The volume's zone label counts only if its affinity names no zone."""
    expressions = [each for term in terms for each in term.match_expressions]
    in_affinity = {each.key for each in expressions}
    spelling = next(
        (key for keys in (in_affinity, labels) for key in (_ZONE, _BETA_ZONE) if key in keys), _ZONE
    )
    with_values = {each.key for each in expressions if each.values}
    renames = {spelling: zone_key} | ({_BETA_REGION: _REGION} if spelling == _BETA_ZONE else {})
    renames = {old: new for old, new in renames.items() if old in with_values}
    zones = tuple(filter(None, labels.get(spelling, "").split("__")))
    added = (Requirement(zone_key, "In", zones),) if zones and spelling not in renames else ()

    def translated(term: NodeTerm) -> NodeTerm:
        own = (replace(r, key=renames.get(r.key, r.key)) for r in term.match_expressions)
        return NodeTerm((*own, *added), term.match_fields)

    return (NodeTerm(added),) if added and not terms else tuple(map(translated, terms))
