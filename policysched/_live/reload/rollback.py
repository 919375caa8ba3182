"""Puts a bundle from the history back in the policies' ConfigMap."""

from collections.abc import Sequence
from dataclasses import dataclass
from http import HTTPStatus

from policysched._compiler import compile_bundle
from policysched._files import POLICY_SUFFIX, InputError
from policysched._kube import (
    Client,
    ConfigMap,
    ConfigMapMetadata,
    CredentialSource,
    KubeError,
    Timeouts,
    connect,
    create_configmap,
    has_status,
    patch_configmap,
    read_configmap,
)
from policysched._live.options import FromConfigMap
from policysched._live.reload import active_copy, last_applied
from policysched._live.reload.history import Revision, read_history


@dataclass(frozen=True, slots=True)
class Rollback:
    place: FromConfigMap
    source: ConfigMap | None  # as it was when the bundle was chosen
    in_force: str
    target: Revision
    files: dict[str, str]

    @property
    def changes(self) -> dict[str, str]:
        """What becomes of each file that differs: "add", "change" or "remove"."""
        text = active_copy.policy_files(self.source) if self.source else {}
        present = {*text, *_binary_policies(self.source)}
        return {
            name: "remove" if name not in self.files else "change" if name in present else "add"
            for name in sorted({*present, *self.files})
            if name not in self.files or text.get(name) != self.files[name]
        }


async def plan_rollback(
    credentials: CredentialSource, place: FromConfigMap, prefix: str | None
) -> Rollback:
    """Raises `InvalidBundleError` if this release cannot compile the bundle."""
    async with connect(credentials, Timeouts()) as client:
        copy = await read_configmap(client, place.namespace, place.name + active_copy.SUFFIX)
        source = await read_configmap(client, place.namespace, place.name)
    copy_name = f"{place}{active_copy.SUFFIX}"
    if copy is None:
        raise InputError(
            f"there is no history, as {copy_name} does not exist. Name the scheduler's ConfigMap "
            "with --configmap. A scheduler that reads --policy keeps none: restore its files"
        )
    if not active_copy.is_readable(copy):
        raise InputError(f"{copy_name} is not in a format that this version reads")
    history, problem = read_history(copy)
    if not history:
        raise InputError(f"there is no history, as no bundle from {place} has been accepted")
    lost = f" ({problem})" if problem else ""
    if prefix is not None:
        target = _named(history, prefix, lost)
    elif not _holds(source, history[0]):
        target = history[0]  # the edit to undo has not come into force
    elif len(history) > 1:
        target = history[1]
    else:
        raise InputError(f"{copy_name} keeps no bundle from before {history[0].hash}{lost}")
    if (files := target.files()) is None:
        raise InputError(
            f"bundle {target.hash} is damaged in {copy_name}; "
            "name another from `policysched status --history`"
        )
    compile_bundle(files)
    return Rollback(place, source, history[0].hash, target, files)


async def roll_back(credentials: CredentialSource, plan: Rollback) -> None:
    """Changes nothing if the ConfigMap has been edited since the plan was made."""
    async with connect(credentials, Timeouts()) as client:
        try:
            await _write(client, plan)
        except KubeError as error:
            if not has_status(error, HTTPStatus.CONFLICT):
                raise
            raise InputError(
                f"somebody has just edited {plan.place}, so nothing was changed; "
                "look at `policysched status --history`, and try again"
            ) from None


async def _write(client: Client, plan: Rollback) -> None:
    source, files = plan.source, plan.files
    if source is None:
        annotations = last_applied.listing(files)
        metadata = ConfigMapMetadata(plan.place.namespace, plan.place.name, annotations=annotations)
        await create_configmap(client, ConfigMap(metadata, files))
        return
    await patch_configmap(
        client,
        source,
        data={name: files.get(name) for name in plan.changes},
        binary_data=dict.fromkeys(_binary_policies(source)),
        annotations=last_applied.also_listing(source.metadata.annotations, files),
    )


def _named(history: Sequence[Revision], prefix: str, lost: str) -> Revision:
    matches = [each for each in history if prefix and each.hash.startswith(prefix.lower())]
    if len(matches) == 1:
        return matches[0]
    hashes = ", ".join(each.hash for each in matches or history)
    if matches:
        raise InputError(f'"{prefix}" starts the hash of several bundles: {hashes}')
    raise InputError(f'the history has no bundle "{prefix}"; it has {hashes}{lost}')


def _holds(source: ConfigMap | None, revision: Revision) -> bool:
    if source is None or _binary_policies(source):
        return False
    return active_copy.policy_files(source) == revision.files()


def _binary_policies(source: ConfigMap | None) -> list[str]:
    return [name for name in source.binary_data if name.endswith(POLICY_SUFFIX)] if source else []
