"""Seeded choices, and the few names that they draw from, so that constraints often meet."""

import random

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
REGION = "topology.kubernetes.io/region"
ZONES = ["east", "west", "north"]
TOPOLOGY_KEYS = [HOSTNAME, HOSTNAME, ZONE, ZONE, "rack"]
NAMESPACES = ["default", "default", "default", "blue", "green"]
POD_LABELS = {"app": ["web", "db", "cache"], "tier": ["front", "back", ""], "rev": ["1", "2"]}
NODE_LABELS = {ZONE: ZONES, "rack": ["r1", "r2", "r3", "r4", ""], "disk": ["ssd", "hdd", ""]}
NAMESPACE_LABELS = {"team": ["a", "b"], "env": ["prod", "dev"]}
TAINT_KEYS = ["dedicated", "spot", "flaky"]
EFFECTS = ["NoSchedule", "NoExecute", "PreferNoSchedule", "PreferNoSchedule"]
IMAGES = {"small:1": 20, "app:latest": 310, "host:5000/model:latest": 1900, "db:15": 740}  # Mi


class Dice(random.Random):
    def chance(self, probability):
        return self.random() < probability

    def some(self, values, most=2):
        return self.sample(list(values), self.randint(1, min(most, len(values))))

    def several(self, make, most=2):
        return [make() for _ in range(self.choice([1, *range(1, most + 1)]))]

    def fields(self, **options):
        """Each option is a probability and a value, or a function that makes the value."""
        return {
            key: value() if callable(value) else value
            for key, (probability, value) in options.items()
            if self.chance(probability)
        }

    def labels(self, vocabulary, probability):
        return {
            key: self.choice(values)
            for key, values in vocabulary.items()
            if self.chance(probability)
        }

    def requirement(self, vocabulary, operators=("In", "In", "NotIn", "Exists", "DoesNotExist")):
        key, operator = self.choice(list(vocabulary)), self.choice(operators)
        values = {"values": self.some(vocabulary[key])} if operator.endswith("In") else {}
        return {"key": key, "operator": operator, **values}

    def selector(self, vocabulary):
        if self.chance(0.06):
            return {}
        if self.chance(0.6):
            key = next(iter(vocabulary))
            return {"matchLabels": {key: self.choice(vocabulary[key])}}
        return {"matchExpressions": self.several(lambda: self.requirement(vocabulary))}
