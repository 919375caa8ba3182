"""The actions and plugins of Volcano's scheduler, which decide what a Queue's fields mean."""

from dataclasses import dataclass

from policysched._importer.settings import Setting

_ACTIONS = ("enqueue", "allocate", "backfill", "preempt", "reclaim")
_RANKING = "nodes are ranked as by kube-scheduler; add a `score` to pack them"
# For each plugin that we know, what is lost of it.
_PLUGINS = {
    **dict.fromkeys(("priority", "gang", "conformance", "predicates", "overcommit", "nodeorder")),
    **dict.fromkeys(("proportion", "capacity", "nodegroup")),
    "drf": "the jobs of one queue and priority go by age, and not by their dominant share",
    "binpack": _RANKING,
}


@dataclass(slots=True)
class Configuration:
    reclaims: bool = False
    preempts: bool = False
    by_capacity: bool = False  # otherwise queues get their part by weight
    has_tree: bool = False
    has_node_groups: bool = True
    inherits_node_groups: bool = True
    ungrouped: str | None = None  # where a queue with no affinity may go, if not anywhere


def assumed_configuration(specs: list[Setting]) -> Configuration:
    """Volcano's default, unless the queues use fields that only the capacity plugin reads."""
    used = any(e["deserved"].entries() or e["parent"].name("root") != "root" for e in specs)
    return Configuration(reclaims=used, by_capacity=used, has_tree=used)


def read_configuration(root: Setting) -> Configuration:
    root["metrics"].ignore()
    root["configurations"].drop("the arguments of actions are not imported")
    actions = [each.strip() for each in root["actions"].text().split(",")]
    if unknown := [each for each in actions if each and each not in _ACTIONS]:
        root["actions"].warn(f"there is nothing like {', '.join(unknown)}")
    plugins = {
        e["name"].text(): e for tier in root["tiers"].items() for e in tier["plugins"].items()
    }
    for name, plugin in plugins.items():
        if name not in _PLUGINS:
            plugin.drop(f"the plugin {name} is not imported")
        elif lost := _PLUGINS[name]:
            plugin.drop(f"{name}: {lost}")
    absent = Setting(root.document, None)
    plugins.get("gang", absent).ignore_fields(
        "enablePreemptable enableReclaimable"
    )  # it goes whole
    if not plugins.keys() & {"capacity", "proportion"}:
        root["tiers"].warn(
            "it has neither capacity nor proportion, but the queues' limits will bind"
        )
    groups = plugins.get("nodegroup", absent)
    is_strict = groups["arguments"]["strict"].boolean(default=True)
    return Configuration(
        reclaims="reclaim" in actions,
        preempts="preempt" in actions,
        by_capacity="capacity" in plugins,
        has_tree=plugins.get("capacity", absent)["enableHierarchy"].boolean(default=False),
        has_node_groups=bool(groups),
        inherits_node_groups=groups["enableHierarchy"].boolean(default=False),
        ungrouped=("nowhere" if is_strict else "outside") if groups else None,
    )
