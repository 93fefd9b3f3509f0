"""Job files as people save and type them."""

import codecs
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobs.errors import Invalid
from jobs.spec import dump_yaml, load_json, load_yaml, parse_spec
from jobs.spec.documents import MAX_BYTES
from tests.support import ROOT

JOB = "name: résumé\ncommand: |\n  echo ok\n  echo done\nresources:\n  gpus: 2\n"
MEANING = {"name": "résumé", "command": "echo ok\necho done", "resources": {"gpus": 2}}
SAVED_AS = {
    "utf-8": lambda text: text.encode(),
    "byte-order mark": lambda text: codecs.BOM_UTF8 + text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "notepad": lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
}


def refusal(load, source):
    with pytest.raises(Invalid) as caught:
        parse_spec(load(source))
    return str(caught.value)


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_a_job_file_means_the_same_however_it_was_saved(save):
    assert parse_spec(load_yaml(save(JOB))).as_data() == MEANING
    as_json = json.dumps(MEANING, indent=2, ensure_ascii=False)
    assert parse_spec(load_json(save(as_json))).as_data() == MEANING


def test_yaml_pasted_into_a_browser_means_the_same():
    assert parse_spec(load_yaml("\ufeff" + JOB.replace("\n", "\r\n"))).as_data() == MEANING


@pytest.mark.parametrize(
    ("load", "text"), [(load_yaml, JOB), (load_json, json.dumps(MEANING, ensure_ascii=False))]
)
def test_a_legacy_encoding_is_refused_rather_than_guessed(load, text):
    assert "Save the file as UTF-8" in refusal(load, text.encode("cp1252"))


@pytest.mark.parametrize(
    "typed", ["3.10", "no", "On", "True", "010", "0x1F", "1e-4", "1_000", "12:30", "2026-03-01"]
)
def test_yaml_values_reach_the_job_as_typed(typed):
    spec = parse_spec(load_yaml(f"command: {typed}\nname: {typed}\nenv:\n  NO: {typed}\n"))
    assert (spec.command, spec.name, spec.env) == (typed, typed, {"NO": typed})


def test_json_numbers_and_booleans_reach_the_job_as_typed():
    spec = parse_spec(load_json('{"command": "a", "env": {"A": 3.10, "B": 1e-4, "C": true}}'))
    assert spec.env == {"A": "3.10", "B": "1e-4", "C": "true"}


@pytest.mark.parametrize("env", ["{DATA: ~}", "{DATA: null}", "{SPLITS: train,test}"])
def test_a_variable_that_yaml_would_empty_is_refused(env):
    assert "Put it in quotes" in refusal(load_yaml, f"command: a\nenv: {env}")


def test_anchors_and_merge_keys_work():
    text = "command: a\nresources: &big {cpus: 4}\nroles: {ps: {resources: {<<: *big, gpus: 1}}}"
    ps = parse_spec(load_yaml(text)).roles["ps"].resources
    assert (ps.cpus, ps.gpus) == (4, 1)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", ["empty", "command:"]),
        ("# only a comment\n", ["empty"]),
        ("command:python train.py", ["space after the colon"]),
        ("command:\xa0python train.py", ["no-break space"]),
        ("name:\xa0a\ncommand: b", ["Line 2", "no-break space"]),
        ("command: a\nresources:\n\xa0\xa0gpus: 1", ["no-break space"]),
        ("command: a\nresources: {gpus:1}", ["space after the colon"]),
        ("command: a\nresources:\n\tgpus: 1", ["Line 3", "not tabs"]),
        ("command: a\n  workers: 2", ["Line 2", "indentation"]),
        ("command: echo loss: 3", ["Line 1", "in quotes"]),
        ("command: [ -f a ] && b", ["Line 1", "in quotes"]),
        ("command: ! grep x", ["Line 1", "starts with !"]),
        ("command: !!python/name:os.getcwd", ["starts with !"]),
        ('name: "a\ncommand: b\n\n', ["Line 1", "Close the quote"]),
        ("command: a\nresources: {gpus: 1\n\n", ["Line 2", "Close the bracket"]),
        ('command: "grep \\d"', ["single quotes"]),
        ('command: "\\Uffffffff"', ["single quotes"]),
        ("```yaml\ncommand: a\n```", ["Line 1", "Remove the ```"]),
        ("command: a\n---\ncommand: b", ["Line 2", "one job"]),
        ("command: a\nname: x\ncommand: b", ["Line 3", "'command' is given twice"]),
        ("command: a\nenv:\n  A: 1\n  'A': 2", ["Line 4", "'A' is given twice"]),
        ("command: a\nfiles:\n- upload://7f: ./data", ["files.0", "no spaces"]),
        ("command: a\nenv: &loop {A: *loop}", ["Line 2", "*loop lies within"]),
        ("command: " + "[" * 21 + "]" * 21, ["20 levels"]),
    ],
)
def test_a_yaml_mistake_is_named(text, words):
    message = refusal(load_yaml, text.encode())
    assert [word for word in words if word not in message] == [], message


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (" \n", "empty"),
        ('{\n"command": "a",\n}', "trailing commas"),
        ('{\n"command": "a"\n"name": "b"}', "Line 3"),
        ('{"command": "a", "command": "b"}', "'command' is given twice"),
        ('["python", "train.py"]', "not keys and values"),
        ('{"command": "a", "workers": NaN}', "workers: Give a whole number"),
        ('{"command": "\\ud800"}', "broken Unicode"),
        pytest.param("[" * 100_000, "levels deep", id="deep"),
        pytest.param("9" * 5000, "too many digits", id="long number"),
    ],
)
def test_a_json_mistake_is_named(text, words):
    assert words in refusal(load_json, text.encode())


@pytest.mark.parametrize("load", [load_yaml, load_json])
def test_an_oversized_spec_is_refused(load):
    assert "at most 512 KiB" in refusal(load, b" " * (MAX_BYTES + 1))


def test_aliases_cannot_multiply_a_small_file():
    levels = [f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]" for n in range(1, 10)]
    assert "what aliases repeat" in refusal(load_yaml, "\n".join(["l0: &l0 x", *levels]))


def test_aliases_cannot_multiply_long_text():
    copies = "".join(f"  V{n}: *long\n" for n in range(400))
    text = f"command: a\nenv:\n  V: &long {'x' * 30_000}\n{copies}"
    assert "what aliases repeat" in refusal(load_yaml, text)


def test_the_example_job_is_valid():
    spec = parse_spec(load_yaml((ROOT / "examples/spirals/job.yaml").read_bytes()))
    assert spec.command == "python train.py"


AWKWARD = st.text(" \t\n\r\x85\u2028\ufeff\xa0#:-~|'\"\\<!&*{}[],é1a") | st.sampled_from(
    ["null", "no", "3.10", "<<", "="]
)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(AWKWARD)
def test_a_spec_written_as_yaml_reads_back_the_same(text):
    spec = parse_spec({"command": f"a{text}", "env": {"A": text}, "time_limit": "90m"})
    assert parse_spec(load_yaml(dump_yaml(spec))) == spec
