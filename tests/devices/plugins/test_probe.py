import json
from socket import gethostname

import pytest
from click.testing import CliRunner

from portal.cli import main
from tests.devices.plugins.stand_ins import gpu, listing, mig_device, report, sliced_gpu


@pytest.fixture
def probe(tmp_path):
    def probe(*options):
        # Naming a variable makes the runner put it back afterwards.
        variables = {"GPUYARD_HOME": str(tmp_path / "state"), "GPUYARD_SIMULATED_GPUS": None}
        result = CliRunner().invoke(main, ["probe", *options], env=variables)
        assert result.exit_code == 0, result.output
        return result

    return probe


def test_probe_lists_each_card_once_and_makes_no_state_folder(vendor_tool, probe, tmp_path):
    smi = vendor_tool("nvidia-smi")
    smi.says("-x -q", report(sliced_gpu([mig_device(0), mig_device(1)]), gpu(1)))
    smi.says("-L", listing("3g.20gb", "1g.5gb"))
    sliced, whole = json.loads(probe("--json").stdout)
    assert [piece["uuid"] for piece in sliced["slices"]] == ["MIG-0", "MIG-1"]
    facts = ("uuid", "resource", "memory_mib", "utilization", "state", "job")
    assert [whole[name] for name in facts] == ["GPU-1", "gpu", 100, 7, "free", None]
    assert (whole["cluster"], whole["node"], whole["model"]) == (
        "local",
        gethostname(),
        "Test card",
    )
    assert "not reported: busy" in probe().stdout
    assert not (tmp_path / "state").exists()


def test_probe_says_why_each_plugin_found_nothing(vendor_tool, probe):
    vendor_tool("nvidia-smi").says("*", "Driver/library version mismatch", code=18)
    assert "amd: none found. Neither amd-smi nor rocm-smi is on PATH." in probe().stdout
    result = probe("--json")
    assert json.loads(result.stdout) == []
    assert "Driver/library version mismatch" in result.stderr


def test_probe_takes_the_portals_settings_where_there_are_any(vendor_tool, probe, tmp_path):
    (tmp_path / "state").mkdir()
    (tmp_path / "state/settings.env").write_text("GPUYARD_SIMULATED_GPUS=2\n")
    assert [entry["simulated"] for entry in json.loads(probe("--json").stdout)] == [True, True]
