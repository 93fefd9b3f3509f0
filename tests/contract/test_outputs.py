"""Scripts that write where they stand keep their work, wherever they run."""

import io
import zipfile

from tests.contract.test_jobs import outputs_of, submit
from tests.jobs.localization.packing import zipped
from tests.support import wait_for

PROJECT = {"train.py": b"old code", "counts.txt": b"0\n", "lib/helper.py": b"", "data/a": b""}
FIRST = """
mkdir ckpt; echo "weights $RANK" > "ckpt/rank$RANK.pt"; echo "state $RANK" > state.pt
[ "$RANK" = 0 ] || exit 0
mkdir -p runs/a/.hydra env/bin lib/__pycache__ data/tiles
echo '{"step": 1, "loss": 0.5}' > "$GPUYARD_OUTPUT_DIR/metrics.jsonl"
touch runs/a/.hydra/config.yaml env/pyvenv.cfg env/bin/python lib/__pycache__/a.pyc data/tiles/1
ln -s "$PWD/ckpt/rank0.pt" best.pt; touch -d 2001-02-03 ckpt/rank0.pt
printf 'echo evaluated' > eval.sh; chmod 750 eval.sh; ln eval.sh same.sh
truncate -s 8M sparse.bin; echo end >> sparse.bin
echo 131 >> counts.txt; echo patched > train.py
"""
LOOK = """
echo $(cat ckpt/rank0.pt ckpt/rank1.pt state.pt best.pt counts.txt train.py) $(./eval.sh)
echo $(date -r ckpt/rank0.pt +%F) $(stat -c '%a %h' eval.sh) $(readlink best.pt) $(ls -d e*)
test "$(du -k sparse.bin | cut -f1)" -lt 200; test "$(tail -c 4 sparse.bin)" = end
ls "$GPUYARD_OUTPUT_DIR"
"""
KEPT = [
    *("best.pt", "ckpt/rank0.pt", "ckpt/rank1.pt", "counts.txt", "eval.sh", "metrics.jsonl"),
    *("runs/a/.hydra/config.yaml", "same.sh", "sparse.bin", "state.pt", "state.task1.pt"),
    "train.py",
]


def seen(rank, code):
    facts = "2001-02-03 750 2 ckpt/rank0.pt eval.sh\nmetrics.jsonl\n"
    return f"weights 0 weights 1 state {rank} weights 0 0 131 {code} evaluated\n{facts}"


def test_a_work_folder_is_kept_and_comes_back_on_a_retry_and_a_resume(api):
    # The first attempt fails only once both workers have written.
    meet = """python - <<'END'
import os, socket, time
address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
if os.environ["RANK"] == "0":
    socket.create_server(address).accept()
else:
    while socket.socket().connect_ex(address):
        time.sleep(0.1)
END"""
    command = f'if [ "$GPUYARD_ATTEMPT" = 1 ]; then ({FIRST})\n{meet}\nexit 1; fi\n{LOOK}'
    spec = {"workers": 2, "outputs": {"exclude": ["data/tiles"]}}
    files = [f"{api.upload('p.zip', zipped(PROJECT))}:."]

    job = submit(api, command, files=files, retries=1, **spec)

    api.wait(job, "succeeded", timeout=240)
    assert [api.log(job, rank) for rank in (0, 1)] == [seen(0, "patched"), seen(1, "patched")]
    size = wait_for(lambda: api.job(job)["stored_bytes"])
    assert outputs_of(api, job) == KEPT
    states = [api.output(job, name) for name in ("state.pt", "state.task1.pt", "best.pt")]
    assert states == [b"state 0\n", b"state 1\n", b"weights 0\n"]
    assert api.get(f"jobs/{job}/outputs/").json()["notes"] == {
        "Left out by `outputs.exclude`": ["data/tiles"],
        "Left out, since it can be made again": ["env", "lib/__pycache__"],
    }
    archive = zipfile.ZipFile(io.BytesIO(api.get(f"jobs/{job}/archive/").content))
    assert archive.namelist() == KEPT
    assert archive.getinfo("eval.sh").external_attr >> 16 & 0o100
    assert api.request("GET", f"jobs/{job}/archive/?folder=eval.sh").status_code == 404

    files = [f"{api.upload('p.zip', zipped(PROJECT | {'train.py': b'fixed '}))}:."]
    resumed = submit(api, LOOK, files=files, resume=job)

    api.wait(resumed, "succeeded", timeout=180)
    assert api.log(resumed) == seen(0, "fixed")
    assert outputs_of(api, resumed) == [p for p in KEPT if p not in ("state.task1.pt", "train.py")]

    for path in ("state.pt", "ckpt/", "sparse.bin"):
        assert api.request("DELETE", f"jobs/{job}/outputs/{path}").status_code == 204
    assert api.output(job, "state.pt") == b"state 1\n"
    assert not {"ckpt/rank1.pt", "sparse.bin", "state.task1.pt"} & set(outputs_of(api, job))
    assert 0 < api.job(job)["stored_bytes"] < size
    assert api.request("DELETE", f"jobs/{job}/outputs/").status_code == 204
    assert api.job(job)["stored_bytes"] < 1000
    assert api.output(resumed, "ckpt/rank1.pt") == b"weights 1\n"
