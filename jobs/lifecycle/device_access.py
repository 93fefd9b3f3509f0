"""What a task on this machine needs in order to use the devices that it was given."""

from collections.abc import Sequence

from devices.models import Device
from devices.plugins.base import Access
from devices.plugins.registry import load_plugins


def access_to(devices: Sequence[Device]) -> Access:
    # Empty hides every GPU from a task that was given none; unset would show it all of them.
    files, mounts, variables = [], [], {"CUDA_VISIBLE_DEVICES": ""}
    for name, plugin in load_plugins().items():
        if cards := [device.as_card() for device in devices if device.plugin == name]:
            access = plugin.access(cards)
            files += access.files
            mounts += access.mounts
            for key, value in access.variables.items():
                variables[key] = ",".join(filter(None, [variables.get(key), value]))
    return Access(files, variables, mounts)
