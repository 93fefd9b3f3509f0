"""Curves, the diagnosis and the archive, wherever the job runs."""

import io
import zipfile

from tests.contract.test_jobs import submit
from tests.support import wait_for


def test_a_failed_job_leaves_a_diagnosis_curves_and_an_archive(api):
    write = """mkdir eval; echo '{"step": 3, "loss": 0.5}' > eval/metrics.jsonl"""
    job = submit(api, f"cd \"$GPUYARD_OUTPUT_DIR\"; {write}; python -c 'import tourch'")
    api.wait(job, "failed", timeout=180)

    diagnosis = wait_for(lambda: api.job(job)["diagnosis"])
    line = diagnosis["lines"][-1]
    assert diagnosis["rule"] == "missing_module"
    assert api.log(job, offset=line["offset"]).startswith(line["text"])

    wait_for(lambda: api.get(f"jobs/{job}/metrics/").json()["final"], 60)
    (loss,) = api.get(f"jobs/{job}/metrics/").json()["results"]
    assert (loss["name"], loss["steps"], loss["values"]) == ("loss", [3], [0.5])

    archive = zipfile.ZipFile(io.BytesIO(api.get(f"jobs/{job}/archive/").content))
    assert archive.namelist() == ["eval/metrics.jsonl"]
