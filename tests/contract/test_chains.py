from tests.contract.test_jobs import submit

TOKEN = "hf_0123456789"


def test_a_job_follows_another_and_resumes_from_its_outputs_with_a_secret(api):
    assert api.request("PUT", "secrets/HF_TOKEN/", json={"value": TOKEN}).ok
    first = submit(
        api,
        """
        cd "$GPUYARD_OUTPUT_DIR"; mkdir saved
        echo newer > saved/a:1.pt; echo older > saved/b.pt; touch -d 2020-01-01 saved/b.pt
        """,
    )
    command = """
        cd "$GPUYARD_OUTPUT_DIR/saved"; cat "$(ls -t | head -1)"; echo changed > b.pt
        echo "${#HF_TOKEN} $HF_TOKEN"
        # Only in a YARN container: the script that holds its whole launch environment.
        if [ -n "$CONTAINER_ID" ]; then
          grep -q CONTAINER_ID ../../launch_container.sh
          if grep -q "$HF_TOKEN" ../../launch_container.sh ../../launch.json; then exit 1; fi
        fi
    """

    second = submit(api, command, after=first, resume=first, secrets=["HF_TOKEN"])

    assert api.wait(second, "succeeded", timeout=120)["started_at"] >= api.job(first)["ended_at"]
    assert api.log(second) == "newer\n13 ***\n"
    assert [api.output(job, "saved/b.pt") for job in (first, second)] == [b"older\n", b"changed\n"]
