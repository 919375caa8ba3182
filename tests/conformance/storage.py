"""Random storage: classes, drivers, volumes and claims, and the pod volumes that use them."""

from tests.conformance.dice import HOSTNAME, REGION, ZONE, ZONES
from tests.support.objects import manifest

_API = "storage.k8s.io/v1"
_PLAIN, _METERED, _EBS = "plain.example.com", "metered.example.com", "ebs.csi.aws.com"
_IN_TREE_EBS = "kubernetes.io/aws-ebs"
_PROVISIONERS = {
    "local": "kubernetes.io/no-provisioner",
    "plain": _PLAIN,
    "zonal": _PLAIN,
    "metered": _METERED,
    "in-tree": _IN_TREE_EBS,
    "immediate": _PLAIN,
}
_DELAYED = ["local", "local", "local", "plain", "zonal", "metered", "metered", "in-tree"]
_BOUND = {True: 0.85, False: 0.4}  # how likely a new claim is to be, if its pod is placed or not
_EXCLUSIVE = "ReadWriteOncePod"
_BETA_ZONE = "failure-domain.beta.kubernetes.io/zone"
_BETA_REGION = "failure-domain.beta.kubernetes.io/region"
_REGIONS = ["one", "two"]
_PLUGINS = [
    f"kubernetes.io/{name}"
    for name in ("aws-ebs", "gce-pd", "cinder", "azure-disk", "vsphere-volume")
]
_TOPOLOGY = {
    _BETA_ZONE: ZONES,
    _BETA_REGION: _REGIONS,
    "topology.ebs.csi.aws.com/zone": ZONES,
    "topology.gke.io/zone": ZONES,
    "topology.cinder.csi.openstack.org/zone": ZONES,
    "topology.disk.csi.azure.com/zone": ZONES,
    "topology.csi.vmware.com/zone": ZONES,
}


class Storage:
    """`objects` grows as pods are given volumes. A claim may be shared within its namespace."""

    def __init__(self, dice, node_names):
        self._dice = dice
        self._nodes = node_names
        self._claims = {}
        self._sizes = iter(dice.sample(range(1024, 10240), 2000))  # distinct: no arbitrary choice
        self.objects = [self._class(name) for name in _PROVISIONERS]
        self.objects += [
            manifest(_API, "CSIDriver", name, spec={"storageCapacity": name == _METERED})
            for name in (_PLAIN, _METERED)
        ]
        self.objects += [self._csi_node(name) for name in node_names if dice.chance(0.8)]
        self.objects += [self._capacity(f"capacity-{i}") for i in range(dice.randint(1, 4))]
        for _ in range(dice.randint(3, 10)):
            self._free_volume()
        for index in range(dice.randint(0, 4)):
            self._attachment(f"attachment-{index}")

    def label(self, node):
        """Old and drivers' topology labels, at odds, so that it shows which one was read."""
        node["metadata"]["labels"] |= self._dice.labels(_TOPOLOGY, 0.8)

    def mount(self, pod, *, placed):
        made = self._dice.several(lambda: self._source(pod, placed), 3)
        # Upstream looks for two volumes for a claim that is mounted twice.
        made = [source for index, source in enumerate(made) if source not in made[:index]]
        volumes = [{"name": f"v{index}", **source} for index, source in enumerate(made)]
        pod["spec"]["volumes"] = volumes
        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        for volume in volumes:
            if "ephemeral" in volume and (placed or self._dice.chance(0.9)):
                claim = self._claim(namespace, f"{name}-{volume['name']}", _BOUND[placed])
                if placed or self._dice.chance(0.9):  # the UID is filled in once there is one
                    owner = {"apiVersion": "v1", "kind": "Pod", "name": name, "controller": True}
                    claim["metadata"]["ownerReferences"] = [owner]

    def mount_for_nominee(self, pod):
        """Bound, and its own: unlike upstream, we keep a nominee's volumes from other pods."""
        name = f"claim-{len(self.objects)}"
        self._claim(pod["metadata"]["namespace"], name, bound=1)
        claim = {"name": "claim", "persistentVolumeClaim": {"claimName": name}}
        pod["spec"]["volumes"] = [claim, {"name": "disk", **self._inline()}]

    def _source(self, pod, placed):
        dice, namespace = self._dice, pod["metadata"]["namespace"]
        if dice.chance(0.2):
            return self._inline()
        if dice.chance(0.1):
            spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
            return {"ephemeral": {"volumeClaimTemplate": {"spec": spec}}}
        known = self._claims.setdefault(namespace, [])
        # No cluster has two placed pods with one ReadWriteOncePod claim.
        usable = [c for c in known if not (placed and _EXCLUSIVE in c["spec"]["accessModes"])]
        if dice.chance(0.02):
            name = "absent"
        elif usable and dice.chance(0.2 if placed else 0.5):
            name = dice.choice(usable)["metadata"]["name"]
        else:
            name = f"claim-{len(self.objects)}"
            known.append(self._claim(namespace, name, _BOUND[placed]))
        return {"persistentVolumeClaim": {"claimName": name}}

    def _inline(self):
        dice = self._dice
        disk, shared = dice.choice("ab"), {"readOnly": dice.chance(0.5)}
        iqn = f"iqn.2001-04.com.example:{disk}"
        monitors = dice.some(["m1", "m2", "m3"])
        return dice.choice(
            [
                {"awsElasticBlockStore": {"volumeID": f"vol-{disk}", **shared}},
                {"gcePersistentDisk": {"pdName": disk, **shared}},
                {"iscsi": {"targetPortal": "portal", "iqn": iqn, "lun": 0, **shared}},
                {"rbd": {"monitors": monitors, "image": disk, **shared}},
                {"csi": {"driver": _PLAIN}},
                {"emptyDir": {}},
            ]
        )

    def _claim(self, namespace, name, bound):
        dice = self._dice
        spec = {
            "accessModes": [dice.choice(["ReadWriteOnce"] * 5 + ["ReadWriteMany"])],
            "resources": {"requests": {"storage": f"{next(self._sizes) // 2}Mi"}},
            "storageClassName": dice.choice(_DELAYED),
        }
        claim = manifest("v1", "PersistentVolumeClaim", name, namespace=namespace, spec=spec)
        self.objects.append(claim)
        if dice.chance(bound):
            self._bind(claim)
        else:
            self._leave_unbound(claim)
        if dice.chance(0.02):
            claim["metadata"]["deletionTimestamp"] = "set by deleting it"
        return claim

    def _bind(self, claim):
        dice, spec = self._dice, claim["spec"]
        if dice.chance(0.25):
            spec["accessModes"] = [_EXCLUSIVE]
        if dice.chance(0.04):
            spec["volumeName"] = "absent"
            claim |= dice.fields(status=(0.5, {"phase": "Lost"}))
        else:
            make = self._in_tree_volume if dice.chance(0.35) else self._volume
            volume = make(spec["storageClassName"], pinned=0.35)
            volume["spec"]["claimRef"] = _reference(claim)
            spec["volumeName"] = volume["metadata"]["name"]
            if dice.chance(0.35):
                key = dice.choice([ZONE, ZONE, _BETA_ZONE, REGION])
                # Upstream fails on a GCE disk in several zones not named like Google's.
                most = 1 if "gcePersistentDisk" in volume["spec"] else 2
                values = dice.some(_REGIONS if key == REGION else ZONES, most)
                volume["metadata"]["labels"] = {key: "__".join(values)}
        if dice.chance(0.97):
            claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}

    def _leave_unbound(self, claim):
        dice, spec = self._dice, claim["spec"]
        spec |= dice.fields(
            storageClassName=(0.05, dice.choice(["immediate", "absent", ""])),
            selector=(0.1, {"matchLabels": {"speed": "fast"}}),
            volumeMode=(0.08, "Block"),
            volumeAttributesClassName=(0.04, "gold"),
        )
        claim["metadata"]["annotations"] = dice.fields(
            **{
                "volume.kubernetes.io/selected-node": (0.08, dice.choice(self._nodes)),
                "volume.beta.kubernetes.io/storage-class": (0.05, dice.choice(_DELAYED)),
            }
        )
        if dice.chance(0.1):
            self._volume(spec["storageClassName"], 0.8)["spec"]["claimRef"] = _reference(claim)

    def _free_volume(self):
        dice = self._dice
        volume = self._volume(dice.choice(["local"] * 4 + ["zonal", "metered"]), pinned=0.85)
        volume["spec"] |= dice.fields(
            accessModes=(0.3, ["ReadWriteOnce", "ReadWriteMany"]),
            volumeMode=(0.1, "Block"),
            volumeAttributesClassName=(0.08 * ("csi" in volume["spec"]), "gold"),
            claimRef=(0.08, {"namespace": "default", "name": "another"}),
        )
        volume["metadata"] |= dice.fields(
            labels=(0.4, {"speed": "fast"}), deletionTimestamp=(0.05, "set by deleting it")
        )
        volume["status"] = {"phase": "Available" if dice.chance(0.9) else "Released"}

    def _in_tree_volume(self, storage_class, pinned):
        dice, disk = self._dice, f"vol-{len(self.objects)}"
        uri = f"/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/disks/{disk}"
        sources = [
            {"awsElasticBlockStore": {"volumeID": disk}},
            {"gcePersistentDisk": {"pdName": disk}},
            {"cinder": {"volumeID": disk}},
        ] * 2 + [
            {"azureDisk": {"diskName": disk, "diskURI": uri, "kind": "Managed"}},
            {"vsphereVolume": {"volumePath": disk}},
        ]
        volume = self._volume(storage_class, pinned, dice.choice(sources))
        if dice.chance(0.6):
            places = {ZONE: ZONES, _BETA_ZONE: ZONES, _BETA_REGION: _REGIONS}

            def term():
                keys = dice.some(places)
                made = [dice.requirement({k: places[k]}, ["In"] * 5 + ["Exists"]) for k in keys]
                return {"matchExpressions": made}

            volume["spec"]["nodeAffinity"] = {"required": {"nodeSelectorTerms": dice.several(term)}}
        return volume

    def _volume(self, storage_class, pinned, source=None):
        dice, name = self._dice, f"volume-{len(self.objects)}"
        handle = name if dice.chance(0.9) else "shared"
        sources = [
            *[{"csi": {"driver": dice.choice([_PLAIN, _METERED]), "volumeHandle": handle}}] * 4,
            {"awsElasticBlockStore": {"volumeID": f"vol-{dice.choice('abc')}"}},
            {"nfs": {"server": "files", "path": "/"}},
        ]
        spec = {
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": f"{next(self._sizes)}Mi"},
            "storageClassName": storage_class,
            **(source or dice.choice(sources)),
        }
        if dice.chance(pinned):
            terms = dice.several(lambda: {"matchExpressions": [self._place()]})
            spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": terms}}
        self.objects.append(manifest("v1", "PersistentVolume", name, spec=spec))
        return self.objects[-1]

    def _place(self):
        key, values = self._dice.choice([(HOSTNAME, self._nodes), (ZONE, ZONES)])
        return {"key": key, "operator": "In", "values": self._dice.some(values)}

    def _class(self, name):
        mode = "Immediate" if name == "immediate" else "WaitForFirstConsumer"
        fields = {"provisioner": _PROVISIONERS[name], "volumeBindingMode": mode}
        if name == "zonal":
            zones = {"key": ZONE, "values": self._dice.some(ZONES)}
            disks = {"key": "disk", "values": ["ssd"]}
            terms = self._dice.some([[zones], [zones, disks], [disks]])
            fields["allowedTopologies"] = [{"matchLabelExpressions": term} for term in terms]
        return manifest(_API, "StorageClass", name, **fields)

    def _csi_node(self, name):
        dice = self._dice
        drivers = [
            {"name": driver, "nodeID": name}
            | dice.fields(allocatable=(0.8, {"count": dice.choice([0, 1, 1, 2, 3])}))
            for driver in (_PLAIN, _METERED, _EBS)
            if dice.chance(0.8)
        ]
        plugins = ",".join(each for each in _PLUGINS if dice.chance(0.8))
        migrated = {"storage.alpha.kubernetes.io/migrated-plugins": (0.85, plugins)}
        annotations = dice.fields(**migrated)
        return manifest(_API, "CSINode", name, annotations=annotations, spec={"drivers": drivers})

    def _capacity(self, name):
        dice = self._dice
        topology = {"matchExpressions": [self._place()]} if dice.chance(0.9) else {}
        fields = dice.fields(
            nodeTopology=(0.9, topology),
            capacity=(0.9, f"{dice.randint(1, 8)}Gi"),
            maximumVolumeSize=(0.3, f"{dice.randint(1, 5)}Gi"),
        )
        fields |= {"namespace": "default", "storageClassName": "metered"}
        return manifest(_API, "CSIStorageCapacity", name, **fields)

    def _attachment(self, name):
        volume = self._volume("plain", pinned=0)
        spec = {
            "attacher": volume["spec"].get("csi", {}).get("driver", _EBS),
            "nodeName": self._dice.choice(self._nodes),
            "source": {"persistentVolumeName": volume["metadata"]["name"]},
        }
        self.objects.append(manifest(_API, "VolumeAttachment", name, spec=spec))
        if self._dice.chance(0.6):
            claim = self._claim("default", f"claim-{len(self.objects)}", bound=0)
            claim["spec"]["volumeName"] = volume["metadata"]["name"]
            claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
            self._claims.setdefault("default", []).append(claim)


def _reference(claim):
    return {key: claim["metadata"][key] for key in ("namespace", "name")}
