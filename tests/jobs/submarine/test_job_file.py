import pytest

from jobs.errors import Invalid
from jobs.spec import load_yaml
from jobs.submarine import convert, convert_document, is_submarine
from jobs.submarine.flags import read_flags
from jobs.submarine.job_file import read_job_file
from tests.jobs.submarine.jobs import converted, noted
from tests.support import shared_data

JOB = """
spec: {name: j}
configs: {}
roles:
  worker: {replicas: 1, resources: memory=1G, launch_cmd: python train.py}
"""
UPSTREAM_REFUSALS = {
    "invalid-framework": "spec.framework: Choose",
    "invalid-config-scheduler-section": "job has no scheduler",
    "invalid-config-tensorboard-section": "tensorBoard: A mxnet job has no",
    "missing-configs": "configs: This section is required",
    "wrong-indentation": "Line ",
    "wrong-property-name": "Line ",
}


def from_file(text, *words):
    return convert(read_job_file(load_yaml(text), read_flags(words)))


def refusal(text, *words):
    with pytest.raises(Invalid) as caught:
        from_file(text, *words)
    return str(caught.value)


def without_nfs(file):
    return "".join(line for line in file.read_text().splitlines(True) if "nfs://" not in line)


def test_submarines_own_test_files_get_its_verdicts():
    files = list(shared_data("submarine").glob("*/*.yaml"))
    assert len(files) == 21
    for file in files:
        if file.stem.startswith(("invalid-", "wrong-", "missing-configs")):
            assert UPSTREAM_REFUSALS[file.stem] in refusal(without_nfs(file)), file
        else:
            assert "does not read nfs://" in refusal(file.read_text()), file
            assert from_file(without_nfs(file)).spec.name == "testJobName"


def test_every_key_of_a_full_file_is_used_or_named():
    file = shared_data("submarine/tensorflow/valid-config-with-overrides.yaml")
    conversion = convert_document(load_yaml(without_nfs(file)))
    spec = conversion.spec
    assert [(t.role, t.resources.memory, t.resources.cpus) for t in spec.tasks()] == [
        *[("worker", 20480, 32)] * 3,
        *[("ps", 20500, 34)] * 4,
        ("tensorboard", 21000, 37),
    ]
    assert (spec.queue, spec.env) == ("queue1", {"env1": "env1Value", "env2": "env2Value"})
    assert [(f.source, f.target) for f in spec.files] == [
        ("hdfs://remote-file1", "/local-filename1")
    ]
    assert list(spec.links) == ["Notebook_UI", "Notebook_UI2"]
    assert set(noted(conversion)) == {
        *("spec.job_type", "tensorBoard", "tensorBoard.docker_image", "roles.ps.docker_image"),
        *(f"configs.{k}" for k in ("input_path", "saved_model_path", "docker_image", "mounts")),
        "configs.wait_job_finish",
        *(f"security.{key}" for key in ("keytab", "principal", "distribute_keytab")),
        *(f"roles.{r}.{k}" for r in ("worker", "ps") for k in ("envs", "localizations", "mounts")),
    }


def test_a_file_means_what_its_flags_do_in_either_spelling():
    assert from_file(JOB) == from_file(JOB.replace("launch_cmd", "launchCmd")) == converted()


def test_values_stay_as_typed_and_false_is_off():
    text = JOB.replace("{}", "{envs: {V: 3.10, E: }, waitJobFinish: false}")
    assert from_file(text).spec.env == {"V": "3.10", "E": ""}
    assert "wait_job_finish" not in read_job_file(load_yaml(text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "spec: A job file has the sections"),
        (JOB.replace("spec: {name: j}", ""), "spec: This section is required"),
        (JOB.partition("roles")[0], "roles: This section is required"),
        (JOB.replace("configs", "CONFIGS"), "CONFIGS: There is no such key"),
        (JOB.replace("replicas: 1, ", ""), "roles.worker.replicas: With no workers"),
        (JOB.replace("=1G", "=1T"), "roles.worker.resources: `memory=1T`"),
        (JOB.replace("{}", "[]"), "configs: Write this as keys"),
        (JOB.replace("{}", "{envs: [A=1]}"), "configs.envs: Write each variable"),
        (JOB.replace("{}", "{localizations: [a: b]}"), "configs.localizations: Write this as"),
        (JOB.replace("{}", "{input_path: [a]}"), "configs.input_path: Give one value"),
        (JOB.replace("{}", "{input_path: a, inputPath: b}"), "configs.inputPath: This is given"),
        (JOB.replace("{}", "{wait_job_finish: maybe}"), "configs.wait_job_finish: Give true"),
    ],
)
def test_a_mistake_is_named_by_its_key(text, message):
    assert refusal(text).startswith(message)


@pytest.mark.parametrize("flag", ["--name", "--input_path", "--env", "--localization"])
def test_a_flag_never_overrides_a_section_of_the_file(flag):
    assert refusal(JOB, flag, "x").startswith(f"{flag}: A flag does not override -f")


def test_switches_and_flags_of_absent_sections_may_be_added():
    spec = from_file(JOB, "--tensorboard", "--wait_job_finish", "--queue", "ml").spec
    assert (list(spec.roles), spec.queue) == (["tensorboard"], "ml")


def test_a_job_file_is_told_from_a_spec():
    assert is_submarine(load_yaml(JOB)) and is_submarine({"spec": None})
    for other in (None, "spec", {"command": "a", "configs": 1}, {"roles": {"worker": {}}}):
        assert not is_submarine(other)


@pytest.mark.parametrize("source", ["a.py", "/data/a.py", "file:///data/a.py"])
def test_on_the_form_a_local_source_has_to_be_dropped(source):
    document = load_yaml(JOB.replace("{}", f"{{localizations: ['{source}:.']}}"))
    with pytest.raises(Invalid, match="drop the file on the form"):
        convert_document(document)
