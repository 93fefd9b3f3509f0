"""Stand-ins for vendor tools, and pieces of what they print."""

LOST = "Unable to determine the device handle for GPU 0000:3F:00.0: Unknown Error"


class Tool:
    """A program that answers each line of arguments as it was last told to."""

    def __init__(self, path):
        self.path, self.replies = path, {}

    def says(self, arguments, output, code=0):
        file = self.path.with_name(f"{self.path.name} {arguments.replace('*', 'anything')}")
        file.write_bytes(output.encode() if isinstance(output, str) else output)
        self._reply(arguments, f'cat "{file}"; exit {code}')

    def hangs(self, arguments):
        self._reply(arguments, "exec sleep 600")

    def _reply(self, arguments, action):
        self.replies[arguments.replace(" ", r"\ ")] = action
        cases = "".join(f"{pattern}) {action};;\n" for pattern, action in self.replies.items())
        self.path.write_text(f'#!/bin/sh\ncase "$*" in\n{cases}esac\nexit 2\n')
        self.path.chmod(0o755)


def report(*gpus):
    head = '<?xml version="1.0" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">\n'
    return f"{head}<nvidia_smi_log>{''.join(gpus)}</nvidia_smi_log>\n".encode("latin-1")


def gpu(
    number=0,
    *,
    uuid=None,
    minor=None,
    model="Test card",
    total="100 MiB",
    used="40 MiB",
    utilization="7 %",
    processes="",
    more="",
):
    return f"""<gpu id="0">
  <product_name>{model}</product_name><uuid>{uuid or f"GPU-{number}"}</uuid>
  <minor_number>{number if minor is None else minor}</minor_number>
  <fb_memory_usage><total>{total}</total><used>{used}</used></fb_memory_usage>
  <utilization><gpu_util>{utilization}</gpu_util></utilization>
  <processes>{processes}</processes>{more}
</gpu>"""


def process(pid, name, *, used="1 MiB", kind="C", instance="N/A"):
    return f"""<process_info><pid>{pid}</pid><type>{kind}</type>
  <gpu_instance_id>{instance}</gpu_instance_id><compute_instance_id>0</compute_instance_id>
  <process_name>{name}</process_name><used_memory>{used}</used_memory></process_info>"""


def sliced_gpu(devices, more="", **facts):
    mode = "<mig_mode><current_mig>Enabled</current_mig></mig_mode>"
    more += f"{mode}<mig_devices>{''.join(devices)}</mig_devices>"
    return gpu(utilization="N/A", more=more, **facts)


def mig_device(index, total_mib=20):
    return f"""<mig_device><index>{index}</index>
  <gpu_instance_id>{index + 1}</gpu_instance_id><compute_instance_id>0</compute_instance_id>
  <fb_memory_usage><total>{total_mib} MiB</total><used>0 MiB</used></fb_memory_usage>
</mig_device>"""


def listing(*profiles):
    """`nvidia-smi -L` for one sliced card."""
    lines = (f"  MIG {each} Device {n}: (UUID: MIG-{n})\n" for n, each in enumerate(profiles))
    return f"GPU 0: Test card (UUID: GPU-0)\n{''.join(lines)}"
